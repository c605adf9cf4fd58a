"""Fetch MiniLM, and export DistilBERT before and after its SST-2 fine-tune. `peers.models` runs this with PyTorch.

Usage: python exporting.py OUTPUT.onnx
"""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

MINILM = "Xenova/all-MiniLM-L6-v2"
CLASSIFIERS = {
    "distilbert-base": "distilbert/distilbert-base-uncased",
    "distilbert-sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}


def export_classifier(repository, path):
    """The base model gets the untrained head that its fine-tuning starts from, so both have one graph."""
    import torch
    from transformers import AutoModelForSequenceClassification

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModelForSequenceClassification.from_pretrained(repository, attn_implementation="eager")

        def forward(self, input_ids):
            return self.model(input_ids=input_ids).logits

    torch.manual_seed(0)
    example = (torch.ones(1, 64, dtype=torch.int64),)
    torch.onnx.export(
        Logits().eval(),
        example,
        path,
        input_names=["input_ids"],
        output_names=["logits"],
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    output = Path(sys.argv[1])
    draft = output.with_suffix(".draft")
    if output.stem == "minilm":
        shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), draft)
    else:
        export_classifier(CLASSIFIERS[output.stem], draft)
    draft.replace(output)

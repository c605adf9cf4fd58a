"""Run by the torch toolchain's Python. Saves torch.export archives in the working folder, with PyTorch's outputs."""

import numpy as np
import torch
from torch import nn
from torch.export import Dim


class Several(nn.Module):
    """Nested inputs and outputs, a fixed argument, a keyword, and a size that only takes an unusual range."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x, pair, factor, *, mask):
        y = self.linear(x) * mask + pair[0].sum()
        return {"linear": y, "x": x * 2, "rest": (y.argmax(1), None, pair[1] * factor)}


class Unexportable(nn.Module):
    def forward(self, x):
        return torch.special.zeta(x, x)


def save(name, model, arguments, keywords=None, **options):
    torch.export.save(torch.export.export(model, arguments, keywords, **options), f"{name}.pt2")


torch.manual_seed(0)
batch = Dim("batch")

layers = (nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
classifier, pictures = nn.Sequential(*layers), torch.rand(3, 3, 16, 16)
save("training", classifier, (pictures,))
save("net", classifier.eval(), (pictures,), dynamic_shapes=({0: batch},))
np.savez("net.npz", input=pictures, output=classifier(pictures).detach())
torch.save(classifier.state_dict(), "checkpoint.pt")

# It has ResNet-18's input and output, and always prefers the first two classes.
imagenet = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1000)).eval()
imagenet[2].bias.data[:2] = torch.tensor([9.0, 6.0])
save("imagenet", imagenet, (torch.zeros(1, 3, 224, 224),))

sizes = {"x": {0: batch}, "pair": [None, {0: Dim("n", min=37, max=41)}], "factor": None, "mask": {0: batch}}
arguments = (torch.ones(2, 4), [torch.ones(2), torch.ones(39)], 3)
save("several", Several().eval(), arguments, {"mask": torch.ones(2, 3)}, dynamic_shapes=sizes)
save("unexportable", Unexportable(), (torch.ones(3),))
save("dropout", nn.Sequential(nn.Linear(8, 8), nn.Dropout()), (torch.ones(4, 8),))

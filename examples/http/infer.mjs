// Call the VDSR example model with binary tensors, from Node 18 or later: node infer.mjs 127.0.0.1:8000
const [address] = process.argv.slice(2);
const picture = new Float32Array(32 * 32).fill(0.5);

// The body is JSON that describes the tensors, followed by their bytes.
const header = Buffer.from(JSON.stringify({
  inputs: [{ name: "x", datatype: "FP32", shape: [1, 1, 32, 32], parameters: { binary_data_size: picture.byteLength } }],
  parameters: { binary_data_output: true },
}));
const response = await fetch(`http://${address}/v2/models/vdsr/infer`, {
  method: "POST",
  headers: { "Inference-Header-Content-Length": header.length },
  body: Buffer.concat([header, Buffer.from(picture.buffer)]),
});
if (!response.ok) {
  console.error((await response.json()).error);
  process.exit(1);
}

// The response has the same form.
const body = await response.arrayBuffer();
let offset = Number(response.headers.get("Inference-Header-Content-Length"));
const { model_version: version, outputs } = JSON.parse(Buffer.from(body, 0, offset));
for (const { name, shape, parameters } of outputs) {
  const values = new Float32Array(body.slice(offset, (offset += parameters.binary_data_size)));
  const mean = values.reduce((sum, value) => sum + value) / values.length;
  console.log(`version ${version} gave ${name} [${shape}], mean ${mean.toFixed(4)}`);
}

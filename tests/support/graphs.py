"""Small ONNX models, written in ONNX's text form."""

import onnx.parser

from netkiln.v1.inference_pb2 import ModelInferRequest


def graph(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {text}').SerializeToString()


def adder(amount):
    return graph(f"(float[n, 4] x) => (float[n, 4] y) <float c = {{{amount}}}> {{ y = Add(x, c) }}")


# Takes as long as the caller asks: it counts to `steps`.
COUNTER = graph("""
    (int64 steps) => (int64 total) <int64 zero = {0}, int64 one = {1}, bool go = {1}> {
        total = Loop(steps, go, zero) <body = b (int64 i, bool c, int64 t) => (bool d, int64 u) {
            d = Identity(c)
            u = Add(t, one)
        }>
    }""")


def install(kiln, folder, name, content, **options):
    (folder / "upload.onnx").write_bytes(content)
    return kiln.import_model(folder / "upload.onnx", name=name, **options)


def infer_request(name, x, **fields):
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    return ModelInferRequest(model_name=name, inputs=[tensor], raw_input_contents=[x.astype("f4").tobytes()], **fields)

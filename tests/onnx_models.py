"""Tiny ONNX models whose right answers are plain to see."""

import onnx
import onnx.parser

_TEXTS = {
    "double": """(float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }""",
    "triple": """(float[N, 3] x) => (float[N, 3] y) { two = Add(x, x) y = Add(two, x) }""",
    "single": """(float[1, 3] x) => (float[1, 3] y) { y = Add(x, x) }""",
    "four": """(float[4, 3] x) => (float[4, 3] y) { y = Add(x, x) }""",
    "centre": """(float[N, 3] x) => (float[N, 3] y) {
        mean = ReduceMean <axes = [0]> (x)
        y = Sub(x, mean)
    }""",
    "total": """(float[N, 3] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }""",
    "lookup": """(int64[N] key) => (float[N] value) <float[4] table = {10, 11, 12, 13}> {
        value = Gather(table, key)
    }""",
    "pair": """(float[N, 2] size, int32[N] count) => (float[N, 2] area, int32[N] twice) {
        area = Mul(size, size)
        twice = Add(count, count)
    }""",
    "echo": """(string[N] text) => (string[N] same) { same = Identity(text) }""",
    "pixels": """(float[N, 4, 6, 3] image) => (float[N, 4, 6, 3] same) {
        same = Identity(image)
    }""",
    "colour": """(float[N, 3, 8, 8] image) => (float[N, 3] colour) {
        colour = ReduceMean <axes = [2, 3], keepdims = 0> (image)
    }""",
    # Counts to the largest of `steps`, one at a time: a job as long as a test needs.
    "counter": """(int64[N] steps) => (int64[N] counted) <int64 zero = {0}, int64 one = {1}> {
        most = ReduceMax <keepdims = 0> (steps)
        count = Loop(most, , zero) <body = step (int64 i, bool go, int64 n) => (bool on, int64 m) {
            on = Identity(go)
            m = Add(n, one)
        }>
        counted = Min(steps, count)
    }""",
}
NAMES = list(_TEXTS)
FOREVER = [10**15]


def save(name, folder):
    text = f'<ir_version: 8, opset_import: ["" : 17]> {name} {_TEXTS[name]}'
    onnx.save(onnx.parser.parse_model(text), path := folder / f"{name}.onnx")
    return path

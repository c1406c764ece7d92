"""Small ONNX models that can take any time or memory."""

from tests.support.graphs import graph

# Never ends, whatever it is given.
ENDLESS = graph("""
    (float[1] x) => (float[1] y) <int64 steps = {1000000000000000}, bool go = {1}> {
        y = Loop(steps, go, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
            d = Identity(c)
            w = Sin(v)
        }>
    }""")

# Each of these makes `count` ones. The first returns their sum, and the second all of them.
SUM_OF_ONES = graph(
    "(int64[1] count) => (float[1] y) <float[1] one = {1}> { ones = Expand(one, count) y = ReduceSum(ones) }"
)
ONES = graph("(int64[1] count) => (float[k] y) <float[1] one = {1}> { y = Expand(one, count) }")

# Squares a matrix that has `x` rows and columns, in one operator.
SQUARING = graph("""
    (float x) => (float[1, 1] y) <float zero = {0}, float one = {1}, int64[1] first = {0}, int64[1] second = {1}> {
        counting = Range(zero, x, one)
        row = Unsqueeze(counting, first)
        column = Unsqueeze(counting, second)
        matrix = Add(row, column)
        square = MatMul(matrix, matrix)
        y = ReduceMax(square)
    }""")


def widener(width, summed):
    """Repeats each row's one number `width` times. It returns either those, or their sum."""
    last_step = "ReduceSum(wide, axis)" if summed else "Identity(wide)"
    return graph(f"""
        (float[n, 1] x) => (float[n, k] y) <int64[2] repeats = {{1, {width}}}, int64[1] axis = {{1}}> {{
            wide = Tile(x, repeats)
            y = {last_step}
        }}""")

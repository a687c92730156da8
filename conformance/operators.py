"""PyTorch's own operator samples (OpInfo), one case per operator and check."""

import re

import torch
from bridge import Unusable, assert_same, carry, flatten, flow, gradients, reference, resolve
from torch.testing._internal.common_methods_invocations import op_db

# Private, sparse, deprecated or accelerator-only entries, and those that need a hidden storage offset.
OUT_OF_SCOPE = re.compile(
    r"^_[a-z]|^torch\.|^native_|^sparse\.|^masked\.|^jiterator|^grid_sampler|^unsafe_|_backward$"
    r"|(?<!index)_copy$|^(to_sparse|slice|chalf|hash_tensor|empty_permuted|lu|lu_solve|qr|cholesky"
    r"|triangular_solve|geqrf|ormqr|svd_lowrank|pca_lowrank|bmm\.triton_optimized|linalg\.pinv\.singular"
    r"|linalg\.lstsq\.grad_oriented|as_strided\.partial_views|linalg\.ldl_\w+|resize_|resize_as_"
    r"|nn\.functional\.(linear_cross_entropy.*|triplet_margin_with_distance_loss|max_unpool\dd))$"
)
UNSPECIFIED_VALUES = re.compile(
    r"empty|^rand|dropout|rrelu|fractional_max|^(cauchy|exponential|geometric|log_normal|normal|uniform"
    r"|multinomial|bernoulli)$"
)
UP_TO_SIGN = {"svd", "linalg.svd", "linalg.eig", "linalg.eigh", "linalg.qr"}
IN_PLACE_ONLY = {"cauchy", "exponential", "geometric", "log_normal", "uniform", "normal.in_place"}


def caller(op, root):
    """The entry's public spelling in framework `root`, as a function of one sample."""
    name = op.name
    if op.full_name in IN_PLACE_ONLY:
        return lambda x, *args, **kwargs: getattr(x, name + "_")(*args, **kwargs)
    if name in ("T", "H", "mT", "mH"):
        return lambda x: getattr(x, name)
    if name == "where":
        return lambda x, condition, other: root.where(condition, x, other)
    if name == "einsum":
        return lambda operands, equation: root.einsum(equation, operands)
    if name.endswith("polygamma"):
        return lambda x, n: resolve(root, name)(n, x)
    if name == "nn.functional.embedding":
        return lambda weight, index, **kwargs: root.nn.functional.embedding(index, weight, **kwargs)
    if name == "nn.functional.embedding_bag":
        return lambda weight, index, **kwargs: root.nn.functional.embedding_bag(index, weight, **kwargs)
    if "." in name or (callable(getattr(torch, name, None)) and not name.startswith("__")):
        return lambda *args, **kwargs: resolve(root, name)(*args, **kwargs)
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


def run(op, sample, root, grad=False, wrap=lambda f: f):
    leaves = []
    args, kwargs = carry(((sample.input, *sample.args), sample.kwargs), root, grad, leaves)
    return wrap(caller(op, root))(*args, **kwargs), leaves


def is_random(op, sample):
    if UNSPECIFIED_VALUES.search(op.name) or sample.kwargs.get("dropout_p"):
        return True
    return op.name.endswith("multi_head_attention_forward") and sample.args[9] > 0


def check_forward(op, sample, wrap=lambda f: f):
    want, _ = reference(lambda: run(op, sample, torch))
    got, _ = run(op, sample, flow, wrap=wrap)
    assert_same(got, want, values=not is_random(op, sample), up_to_sign=op.name in UP_TO_SIGN)


def check_compiled(op, sample):
    check_forward(op, sample, wrap=flow.compile if flow is not torch else lambda f: f)


def check_in_place(op, sample):
    def mutate(root):
        x, args, kwargs = carry((sample.input, sample.args, sample.kwargs), root)
        return getattr(x, op.name + "_")(*args, **kwargs) is x, x

    want = reference(lambda: mutate(torch))
    assert_same(mutate(flow), want, values=not is_random(op, sample))


def differentiate(op, sample, root, order, batch):
    outputs, leaves = run(op, sample, root, grad=True)
    if op.name in UP_TO_SIGN:
        outputs = [out.abs() for out in flatten(outputs)]
    for step in range(order):
        outputs = gradients(root, outputs, leaves, 100 * step, batch, create_graph=step < order - 1)
    return outputs


def gradient_check(order, batch=()):
    def check(op, sample):
        want = reference(lambda: differentiate(op, sample, torch, order, batch))
        assert_same(differentiate(op, sample, flow, order, batch), want, values=not is_random(op, sample))

    return check


def check_error(op, bad):
    def attempt(root):
        try:
            run(op, bad.sample_input, root)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            return error
        return None

    want = reference(lambda: attempt(torch))
    if want is None:
        raise Unusable("the fault does not survive copying the sample")
    got = attempt(flow)
    kind = next(k for k in (RuntimeError, ValueError, TypeError, IndexError) if isinstance(want, k))
    assert isinstance(got, kind), f"{got!r}, expected {kind.__name__}: {str(want)[:120]}"


def cases(checks, dtypes, wide=False):
    """Yield (entry, check, samples(), verify(sample)). `wide` adds strided and extreme samples."""
    for op in op_db:
        if OUT_OF_SCOPE.search(op.full_name):
            continue
        supported = op.supported_dtypes("cpu")

        def samples(dtype, op=op, **options):
            found = list(op.sample_inputs("cpu", dtype, **options))
            if wide and not op.name.startswith("as_strided"):
                found += [sample.noncontiguous() for sample in found]
                if op.reference_inputs_func and not options:
                    found += op.reference_inputs("cpu", dtype)
            return found

        def case(check, verify, dtype, op=op, samples=samples, **options):
            return op.full_name, check, lambda: samples(dtype, **options), lambda s: verify(op, s)

        for dtype in dtypes:
            if "forward" in checks and getattr(torch, dtype) in supported:
                yield case(f"forward {dtype}", check_forward, getattr(torch, dtype))
        if torch.float32 in supported:
            if "compiled" in checks:
                yield case("compiled", check_compiled, torch.float32)
            if "in-place" in checks and hasattr(torch.Tensor, op.name + "_"):
                yield case("in-place", check_in_place, torch.float32)
        if op.supports_autograd and torch.float64 in op.supported_backward_dtypes("cpu"):
            for check, verify in [
                ("grad", gradient_check(1)),
                ("grad-grad", gradient_check(2)),
                ("batched-grad", gradient_check(1, batch=(3,))),
            ]:
                if check in checks:
                    yield case(check, verify, torch.float64, requires_grad=True)
        if "errors" in checks and op.error_inputs_func:
            yield (
                op.full_name,
                "errors",
                lambda op=op: list(op.error_inputs("cpu")),
                lambda bad, op=op: check_error(op, bad),
            )

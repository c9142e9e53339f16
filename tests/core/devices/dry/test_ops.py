"""A skipped op gives what the real one would: the same shapes, strides and dtypes, forward and backward."""

from types import SimpleNamespace

from tiletools.core.workers.runner import run_in_worker

EXPRESSIONS = """
a @ a.mT; F.linear(a, w, w[0]); torch.baddbmm(a, a, a); torch.einsum("bij,bkj->bik", a, a); torch.outer(w[0], w[1])
a.softmax(-1); a.log_softmax(1); a.logsumexp(-1); a.cumsum(1); a.cumprod(1); a.logcumsumexp(1); a.tril(); a.triu(1)
a.sum(1); a.mean(); a.var(-1); a.std(); a.norm(dim=-1); a.amax(-1, keepdim=True); a.max(-1).values; a.min(); a.prod(1)
a.argmax(-1); a.topk(2).values; a.sort(1).values; a.argsort(); a.median(-1).values; a.cummax(1).values; a.flip(1)
F.layer_norm(a, [8], w[0], w[1]); F.rms_norm(a, [8], w[0]); F.group_norm(a, 2); F.normalize(a, dim=-1); a.roll(1, 1)
F.gelu(a); F.silu(a); F.relu(a); F.softplus(a); F.logsigmoid(a); a.sigmoid(); a.tanh(); a.exp2(); a.rsqrt(); a.pow(2)
a.clamp(-1, 1); a.masked_fill(a > 0, 0); torch.where(a > 0, a, 0.0); a.nan_to_num(); a.isfinite(); (a > 0).all(-1)
a.half(); a.to(torch.float8_e4m3fn); a.transpose(1, 2).contiguous(); a.mT * 2; a.mT.float().exp(); a.half() * a
a.repeat(2, 1, 1); a.repeat_interleave(2, 1); torch.cat([a, a], -1); torch.stack([a, a]); F.pad(a, (1, 2)); a.diff()
a[:, i[0, 0]]; a.gather(-1, i); a.scatter(-1, i, 1.0); a.scatter_add(-1, i, a); a.index_select(1, i[0, 0]); w[i]
a.index_add(1, i[0, 0], a); F.embedding(i, w); F.one_hot(i, 8); i >> 1; i & 3; i // 2; i % 2; i.sum(); ~(i > 1)
F.conv1d(a, w[..., None]); F.conv2d(a[None], w.view(4, 4, 2, 2)); F.max_pool2d(a, 2); F.avg_pool2d(a, 2)
F.cross_entropy(a[0], i[0, 0]); F.mse_loss(a, a * 2); F.cosine_similarity(a, a); F.dropout(a); a.unfold(1, 2, 2).sum(-1)
F.scaled_dot_product_attention(*[a[None]] * 3, is_causal=True); torch.diag_embed(a); torch.lerp(a, a, 0.5); a.round()
torch.linalg.solve_triangular(a, a, upper=False); torch.count_nonzero(a); torch.bucketize(a, w[0]); torch.kron(w, w)
"""


def describe_all(skip):
    import torch
    import torch.nn.functional as F

    from tiletools.core.devices.dry import ops, shapes
    from tiletools.core.devices.dry.device import DryDevice
    from tiletools.core.model.arch import find_arch

    names = {"a": torch.rand(4, 8, 8), "w": torch.rand(8, 8), "i": torch.ones(4, 8, 8, dtype=torch.long)}
    names["a"].requires_grad_()
    really_run, blank_result = [], shapes.blank_result

    def watched(op, args, kwargs):
        try:
            return blank_result(op, args, kwargs)
        except shapes.UnknownShape as error:
            really_run.append(f"{op}: {error}"[:100])
            raise

    if skip:
        DryDevice(
            SimpleNamespace(
                arch=find_arch("sm_80"), request=SimpleNamespace(placeholders=True, arch=None), excusable=None
            )
        ).install()
        vars(ops).update({name: 1 for name in vars(ops) if name.endswith("_LIMIT")})
        shapes.blank_result = watched
    found = {}
    for text in filter(None, map(str.strip, EXPRESSIONS.replace("\n", ";").split(";"))):
        result = eval(text, {"torch": torch, "F": F, **names})
        found[text] = (tuple(result.shape), result.stride(), str(result.dtype))
        if result.requires_grad and result.element_size() > 1:
            result.sum().backward()
    return found, really_run


def test_skipped_ops_agree_with_real_ones():
    (real, _), (skipped, really_run) = (run_in_worker(describe_all, skip).unwrap() for skip in (False, True))
    assert skipped == real
    assert really_run == []

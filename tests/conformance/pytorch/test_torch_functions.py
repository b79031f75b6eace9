"""Each function gives PyTorch's values, types and gradients, and runs on the daemon."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

import recurd
from torch_models import assert_close

# x and y are parameters of shape (3, 4, 6). `ids` is (3, 4), below 3, and `mask` is `ids > 0`.
EXPRESSIONS = """
x + y, x - 2, 2 - x, x * y[0], 3 / (y * y + 1), -x, abs(x), x**2, 2**x, x.abs() ** 1.5, x % 0.7
x.detach() // 0.7
x.add(y, alpha=2), torch.addcmul(x, x, y, value=0.5), x.addcdiv(x, y.exp()), x.lerp(y, 0.25)
x.sub(y)
x.exp(), x.expm1(), x.abs().log(), x.abs().log1p(), x.abs().log2(), x.abs().sqrt(), x.exp().rsqrt()
x.sin(), x.cos(), x.atan(), x.tanh(), x.sinh(), x.erf(), x.sign(), x.floor(), x.round()
torch.atan2(x, y)
x.clamp(-1, 1), x.clamp(min=0), x.clamp_max(0.5), torch.maximum(x.relu(), y.relu()), torch.min(x, y)
x > y, x == x, x != 0, (x > 0) & (y > 0), ~(x > 0) | (y > 0), (x > 0) * (y > 0), (x > 0).long() + 1
x.double() * y, (x * 3).long(), (x * 3).int().float(), x.type(torch.DoubleTensor), ids.type_as(x)
x.to("cpu")
torch.where(x > 0, x, y), x.where(y > 0, 0), x.masked_fill(mask[..., None], -math.inf).exp()
(x / (x > 0)).detach().nan_to_num(posinf=2, neginf=-2), (x * 9).long().div(4, rounding_mode="trunc")
F.relu(x), F.leaky_relu(x), F.elu(x), F.selu(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x)
F.mish(x)
F.softplus(x, 2), F.softsign(x), F.logsigmoid(x), F.hardtanh(x), F.relu6(x), F.hardswish(x)
F.hardsigmoid(x)
F.glu(x), F.prelu(x, y[0, :, 0]), F.threshold(x, 0.1, 2), F.softmin(x, 1), F.normalize(x, dim=2)
x.softmax(1), F.log_softmax(x, dim=0), torch.softmax(x, dim=-1, dtype=torch.double), x.logsumexp(1)
x.sum(), x.sum((0, 2), keepdim=True), x.mean(axis=1), x.prod(2), x.cumsum(1), (x > 0).sum(1)
(x > 0).any(), (x > 0).all(0)
x.max(), *x.relu().max(1), *torch.min(x, dim=0, keepdim=True), x.amax(1), x.argmax(), x.argmin(1)
*x.topk(2, 1), *x.topk(1, largest=False), *x.sort(1, descending=True), x.argsort(0)
x.var(), x.std(1), x.var(1, False), torch.std(x, dim=(0, 1), correction=0, keepdim=True)
x.norm(), x.norm(1, dim=1), torch.norm(x * 0, dim=2), torch.linalg.vector_norm(x, math.inf)
F.cosine_similarity(x, y[:1], 2)
x @ y.mT, x[0].mm(y[0].T), x.bmm(y.transpose(1, 2)), x @ y[0, 0], x[0, 0].dot(y[0, 0])
torch.outer(x[0, 0], y[1, 1])
torch.addmm(y[0, :, 0], x[0], y[1].t(), alpha=2), torch.einsum("btd,bsd->bts", x, y)
F.linear(x, y[0], y[1, :, 0])
x.view(-1, 6), x.reshape(2, -1), x.flatten(1), x.unflatten(2, (2, 3)), x[:1].squeeze()
x.unsqueeze(-1), x.view_as(y)
x.permute(2, 0, 1).contiguous(), x.movedim(0, 2), x[:, :1].expand(2, -1, 5, -1), x.unfold(2, 3, 2)
x.diagonal()
x.repeat(2, 1, 2), x.repeat_interleave(2, dim=1), x.flip(0, 2), x.roll(2, 1), x.tril(), x.triu(1)
*x.split(4, 2), *x.split([1, 2]), *x.chunk(2, 1), *x.unbind(1), *x, x.narrow(1, 1, 2)
x.select(2, -1)
torch.cat([x, y[:1]]), torch.cat((torch.empty(0), x, y), dim=-1), torch.stack([x, y], 1)
torch.vstack([x, y])
x[1], x[:, -1], x[..., 1::2], x[None, 1:, None], x[-1, -1, -1], x[:, -1:], x[torch.tensor(1)]
x[[2, 0]]
x[ids], x[:, ids], x[ids, ids], x[ids, :, -ids], x[1, :, ids[0]], x[range(3), ids[:, 0] - 1]
x[mask]
x.index_select(1, ids[0]), x.gather(1, ids[..., None]), F.one_hot((x > 0).long(), 3)
F.embedding(ids, x[0], 1)
x.scatter(2, ids[..., None], y[..., :1]), x.scatter(2, ids[..., None], 1.5)
x.scatter_add(1, ids[..., None], y[..., :1])
F.pad(x, (1, 2, -1, 0), value=3), F.pad(x, (2, 1), "reflect"), F.pad(x, (0, 2), "replicate")
torch.zeros_like(x), torch.ones_like(x, dtype=torch.long), torch.full_like(x, 2), x.new_ones(2)
x.clone().detach()
torch.as_tensor(x.data, dtype=torch.double), torch.tensor([x.data.sum(), y.data.sum()])
torch._weight_norm(x, y[:, :1, :1]), ((x > -9).byte() * 200).sum(), (x > 0).byte()[0]
F.layer_norm(x, (4, 6), y[0], y[1]), F.group_norm(x, 2, y[0, :, 0]), F.instance_norm(x)
F.rms_norm(x, (6,), y[0, 0])
F.conv1d(x, y[..., :3], y[:, 0, 0], 2, 1), F.conv1d(x[0], y[..., :3], padding="same")
F.conv2d(x[None], y[None, :, :2, :2])
F.conv_transpose1d(x, y.transpose(0, 1), None, 2, 1, 1), F.max_pool2d(x, 2)
F.max_pool1d(x, 3, 2, 1), F.max_pool1d(x, 6)
F.avg_pool1d(x, 3, 2, 1), F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)
F.adaptive_avg_pool1d(x, 4), F.adaptive_max_pool1d(x, 1)
F.scaled_dot_product_attention(x, y, y, is_causal=True)
F.scaled_dot_product_attention(x[None], y[None], x[None], x[0, :, :4])
F.mse_loss(x, y, reduction="sum"), F.l1_loss(x, y, reduction="none")
F.smooth_l1_loss(x, y, beta=0.5), F.huber_loss(x, y)
F.cross_entropy(x.mT, ids, ignore_index=1), F.cross_entropy(x, y.softmax(1), label_smoothing=0.2)
F.cross_entropy(x[0, 0], ids[0, 0])
F.nll_loss(x[0], ids[0], torch.arange(6.0) + 1)
F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean")
F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid())
F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=torch.tensor(2))
rnn.pack_padded_sequence(x, [2, 4, 1], True, False).data
rnn.pad_sequence([x[0], y[0, :2]], padding_value=2)
rnn.pad_packed_sequence(rnn.PackedSequence(x[0] * 2, torch.tensor([2, 1, 1])), False, 5, 4)[0]
""".strip().splitlines()

# Each changes z, which is a copy of x, through itself or a view.
CHANGES = """
z += y; z *= 2; z.clamp_(-3, 3)
z[1] = y[0]; z[:, -1] += 1; z[2, 1:3] = 0
z[z > 1] = 1; z[ids[0, :1], 1] = y[0, 0]; z[mask] *= 2
z.view(-1).mul_(2); z.transpose(0, 1)[1].add_(y[:, 0]); z[..., ::2].zero_()
row = z[0]; z.add_(1); z = row * y
copy = z.permute(2, 1, 0).contiguous(); copy[0].zero_(); z = z + copy.permute(2, 1, 0)
z.data.masked_fill_(mask[..., None], -2); z = z * y
z = z.detach(); z += y; z.unsqueeze_(0); z.transpose_(1, 2)
z = torch.zeros(3, 4, 6); z[0] = x[1]; z[2] += y[0]; z[:, 1] = x[:, 0]
z = torch.tensor(1.0); z += x.sum(); z *= y.mean()
""".strip().splitlines()


def _outcome(run, is_prepared):
    torch.manual_seed(0)
    net = nn.ParameterList([torch.randn(3, 4, 6), torch.randn(3, 4, 6)])
    ids = torch.randint(3, (3, 4))
    if is_prepared:
        recurd.torch.prepare(net)
    names = {"torch": torch, "F": functional, "math": math, "rnn": rnn}
    results = run(names | {"x": net[0], "y": net[1], "ids": ids, "mask": ids > 0})
    terms = [(each * torch.randn(each.shape)).sum() for each in results if each.requires_grad]
    if terms:
        sum(terms).backward()
    return [each.detach() for each in results], [each.grad for each in net]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("line", EXPRESSIONS)
def test_expressions(line):
    def run(names):
        return eval(f"[{line}]", names)

    assert_close(_outcome(run, True), _outcome(run, False))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("line", CHANGES)
def test_changes_in_place(line):
    def run(names):
        exec(f"z = x * 1; {line}", names)
        return [names["z"]]

    assert_close(_outcome(run, True), _outcome(run, False))


def test_what_the_daemon_lacks_runs_here_with_its_gradient_and_a_warning():
    def run(names):
        x, y = names["x"], names["y"]
        return [(torch.logcumsumexp(x * 2, 1) * y).tanh(), x]

    with pytest.warns(UserWarning, match="`logcumsumexp` runs in this process") as caught:
        found = _outcome(run, True)
    assert [each.filename for each in caught] == [__file__]
    assert_close(found, _outcome(run, False))

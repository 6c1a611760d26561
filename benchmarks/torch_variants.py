"""Small PyTorch programs, each of one operator in one of the ways that it is called. See torch_operators.py.

An expression reads the tensors that `INPUTS` names. `m` is a layer, which follows the expression after a semicolon.
"""

INPUTS = {
    "x": "torch.randn(3, 5)",
    "y": "torch.randn(3, 5)",
    "p": "torch.rand(3, 5) + 0.1",
    "row": "torch.randn(5)",
    "half": "torch.randn(3, 5).half()",
    "ties": "torch.tensor([[0.5, 1.5, 2.5, -0.5], [-1.5, 1.5, 0.0, -2.5]])",
    "big": "torch.tensor([[-100.0, -30.0, 0.0, 30.0, 100.0]])",
    "i": "torch.randint(-9, 10, (3, 5))",
    "j": "torch.tensor([[2, -3, 4, -2, 3]])",
    "small": "torch.randint(0, 120, (3, 5), dtype=torch.int8)",
    "b": "torch.rand(3, 5) > 0.5",
    "c": "torch.rand(3, 5) > 0.5",
    "at": "torch.tensor([2, 0, 1])",
    "back": "torch.tensor([-1, 0, -2])",
    "places": "torch.tensor([[0, 2], [4, 1], [3, 0]])",
    "seq": "torch.randn(2, 4, 6)",
    "q": "torch.randn(1, 2, 4, 8)",
    "k": "torch.randn(1, 2, 4, 8)",
    "image": "torch.randn(1, 4, 7, 6)",
    "grid": "torch.rand(1, 3, 3, 2) * 2.4 - 1.2",
    "volume": "torch.randn(1, 2, 4, 5, 4)",
}

EXPORTED = """
torch.abs(x)
torch.exp(x)
torch.expm1(x * 1e-6)
torch.log1p(p * 1e-7)
torch.log2(p)
torch.rsqrt(p)
torch.sqrt(i.abs())
torch.sin(i)
torch.erf(x)
torch.atan2(x, y)
torch.round(ties)
torch.round(x, decimals=1)
torch.trunc(ties)
torch.sign(i)
torch.reciprocal(j)
torch.square(i)
torch.sigmoid(big)
torch.tanh(half)
torch.logical_not(x)
torch.bitwise_not(i)
torch.isnan(x)
F.gelu(x)
F.gelu(x, approximate="tanh")
F.silu(big)
F.elu(x, alpha=0.5)
F.selu(x)
F.leaky_relu(x, 0.2)
F.softplus(big)
F.softplus(x, beta=2.0, threshold=1.0)
F.hardtanh(x, -0.5, 0.25)
F.hardswish(x)
F.mish(x)
F.logsigmoid(big)
F.softshrink(x, 0.3)
F.glu(seq)
torch.clamp(x, min=-0.2)
torch.clamp(i, -2.5, 2.5)
torch.clamp(x, y, y + 1)
torch.add(x, y, alpha=2)
torch.sub(x, y, alpha=3)
torch.rsub(x, 1.5)
x + i
i * 0.5
half * x
b + c
b * 3
i / j
i / 2
torch.div(i, j, rounding_mode="floor")
torch.div(i, j, rounding_mode="trunc")
torch.div(x, y, rounding_mode="trunc")
i % j
torch.fmod(i, j)
torch.remainder(x, -0.7)
x ** 2
p ** -0.5
2 ** x
i ** 2
torch.maximum(x, row)
torch.lerp(x, y, 0.3)
i > 0.5
i == 2
b & c
b ^ c
torch.logical_and(x, i)
i << 2
torch.where(b, x, 0.0)
torch.where(b, i, x)
x.masked_fill(b, float("-inf"))
x.sum()
x.sum((0, 1), keepdim=True)
b.sum(1)
small.sum(1)
i.sum(0, dtype=torch.float32)
x.mean(-1)
x.prod(1)
x.var(1)
x.var(1, correction=0)
x.std(0, keepdim=True)
x.amax((0, 1))
x.max(1)[0]
x.max(1)[1]
x.min()
x.argmax()
x.argmin(0, keepdim=True)
b.any(1)
b.all()
torch.logsumexp(big, 1)
torch.linalg.vector_norm(x, 1, 1)
torch.linalg.vector_norm(x, float("inf"), 1)
x.median(1)[0]
x.cumsum(1)
b.cumsum(1)
small.cumsum(1)
x.cumprod(0)
x.sort(1, descending=True)[0]
x.argsort(0)
x.topk(2, largest=False)[1]
x.softmax(0)
big.log_softmax(-1)
x @ y.T
x @ row
torch.addmm(row[:3], x, y.T, beta=0.5, alpha=2)
torch.einsum("bij,bkj->bik", seq, seq)
torch.outer(row, row)
x[:, -1]
x[1]
x[:, 1::2]
x[:, -3:-1]
x[:, 4:2]
x[at]
x[back]
x[at, at]
x[None, ..., None]
x.index_select(1, at)
x.gather(1, places)
x.scatter(1, places, y)
x.scatter(1, places, 2.0)
x.scatter_add(1, places, y)
x.index_put((at,), y, accumulate=True)
x.index_add(0, at, y)
torch.slice_scatter(x, y[:, :2], 1, -2)
x.flip(0, 1)
x.roll(2, 1)
x.roll(-4)
x.repeat(2, 1, 2)
x.repeat_interleave(2, 1)
row.expand(2, -1)
seq.permute(2, 0, 1)
seq.flatten(1)
x.unsqueeze(-1).squeeze()
x.split(2, 1)[2]
x.chunk(2, 1)[1]
x.unbind(0)[1]
x.narrow(1, -3, 2)
x.diagonal(1)
x.tril(-1)
x.triu(2)
torch.cat([x, i], 1)
torch.stack([x, y], -1)
x.to(torch.int32)
x.bool()
x + torch.arange(5)
x + torch.linspace(0, 1, 5)
x + torch.eye(3, 5)
torch.full_like(i, 2.7)
F.one_hot(at, 4)
F.pad(image, (1, 2, 0, 1), value=3.0)
F.pad(image, (1, 2, 2, 1), mode="reflect")
F.pad(image, (1, 1, 1, 1), mode="circular")
F.pad(image, (-1, 1))
F.avg_pool1d(seq, 3, 2, 1)
F.avg_pool2d(image, 3, 2, 1, count_include_pad=False)
F.avg_pool2d(image, 2, ceil_mode=True)
F.avg_pool2d(image, 3, divisor_override=2)
F.avg_pool3d(volume, 2)
F.max_pool2d(image, 3, 2, 1)
F.max_pool2d(image, 3, padding=1, ceil_mode=True)
F.max_pool2d(image, 2, 2, 1, ceil_mode=True)
F.max_pool2d(image, 2, 2, return_indices=True)[1]
F.adaptive_avg_pool2d(image, (3, 4))
F.interpolate(image, scale_factor=2.0)
F.interpolate(image, scale_factor=1.5, mode="bilinear")
F.interpolate(image, (5, 9), mode="bilinear", align_corners=True)
F.interpolate(image, (9, 8), mode="bicubic")
F.grid_sample(image, grid, align_corners=False)
F.pixel_shuffle(image, 2)
F.normalize(x)
F.scaled_dot_product_attention(q, k, k, is_causal=True)
F.scaled_dot_product_attention(q, k, k, scale=0.1)
F.mse_loss(x, y)
F.cross_entropy(x, at)
m(x); nn.Linear(5, 2, bias=False)
m(at); nn.Embedding(4, 3)
m(seq); nn.Conv1d(4, 2, 3, padding=2, dilation=2)
m(image); nn.Conv2d(4, 6, 3, 2, 1, groups=2)
m(image); nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1)
m(image); nn.BatchNorm2d(4, eps=0.1)
m(image); nn.GroupNorm(2, 4)
m(image); nn.InstanceNorm2d(4)
m(seq); nn.LayerNorm([4, 6], eps=0.1)
m(seq); nn.RMSNorm(6)
m(image); nn.PReLU(4)
"""

TRACED = """
F.gelu(x, approximate="tanh")
F.leaky_relu(x, 0.2)
F.softplus(big)
torch.add(x, y, alpha=2)
i / j
i // j
x.sum(1, keepdim=True)
x.mean(dim=1)
x.std(1)
b.cumsum(1)
x.argmax(1)
x[:, -1]
x[:, 1::2]
x.view(x.size(1), -1)
x.transpose(0, 1).contiguous()
x.chunk(2, 1)[1]
x.masked_fill(b, 2.0)
F.avg_pool2d(image, 3, divisor_override=2)
F.interpolate(image, scale_factor=2.0, mode="bilinear")
F.scaled_dot_product_attention(q, k, k, scale=0.1)
m(x); nn.Linear(5, 2)
m(x); nn.Hardtanh(-0.5, 0.25)
m(x); nn.Softmax(0)
m(image); nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect")
m(image); nn.AvgPool2d(3, 2, 1, count_include_pad=False)
m(image); nn.MaxPool2d(2, ceil_mode=True)
m(image); nn.BatchNorm2d(4)
m(seq); nn.LayerNorm(6, elementwise_affine=False)
"""

VARIANTS = [
    (importer, line)
    for importer, lines in [("from_exported_program", EXPORTED), ("from_fx", TRACED)]
    for line in lines.strip().splitlines()
]

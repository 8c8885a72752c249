"""Whole models, trained for some steps beside eager copies of themselves."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_checks import compiled, counting

pytestmark = pytest.mark.slow

VOCABULARY, WIDTH, HEADS, CLASSES = 96, 64, 4, 10
# Memory-efficient attention pads what it saves to multiples of 32.
LENGTHS = [24, 37, 64, 24, 37, 64]


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.dropout = dropout
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Decoder(nn.Module):
    """Its only random numbers are attention's, which PyTorch draws for both copies."""

    def __init__(self, dropout):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(Block(dropout), Block(dropout))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens, labels):
        logits = self.head(self.blocks(self.embedding(tokens)))
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.branch = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.SiLU())
        self.head = nn.Linear(16, CLASSES)

    def forward(self, images, labels):
        x = self.stem(images)
        return F.cross_entropy(self.head((x + self.branch(x)).mean((2, 3))), labels)


def texts():
    tokens = [torch.randint(VOCABULARY, (5, length)) for length in LENGTHS]
    return [(text, (text + 1) % VOCABULARY) for text in tokens]


def train(model, forward, batches, autocast):
    """The losses, and how far each weight and buffer has moved."""
    start = copy.deepcopy(model.state_dict())
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for step, batch in enumerate(batches):
        torch.manual_seed(step)
        with autocast():
            loss = forward(*batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses, {name: (now - start[name]).double() for name, now in model.state_dict().items()}


def check_training(target, model, batches, *, half=False, matmul="auto"):
    eagers = model.to(target.device)
    ours = copy.deepcopy(eagers)
    batches = [[x.to(target.device) for x in batch] for batch in batches]
    autocast = functools.partial(torch.autocast, target.device, torch.bfloat16, enabled=half)
    expected_losses, expected_moves = train(eagers, eagers, batches, autocast)
    forward = compiled(ours, dynamic=True, options={"matmul": matmul})
    with counting() as gained:
        losses, moves = train(ours, forward, batches, autocast)

    assert gained["launches"] > 0
    assert losses == pytest.approx(expected_losses, rel=1e-2 if half else 1e-4)
    for name, expected in expected_moves.items():
        error = float((moves[name] - expected).norm() / expected.norm())
        assert error < (5e-2 if half else 1e-2), name


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("backend", "half"),
    [(SDPBackend.EFFICIENT_ATTENTION, False), (SDPBackend.FLASH_ATTENTION, True)],
    ids=["memory_efficient", "flash_in_bfloat16"],
)
def test_decoder_with_dropout_in_fused_attention(target, backend, half):
    # For host tensors PyTorch has only flash attention, and that without dropout.
    backend, dropout = (backend, 0.25) if target == "cuda" else (SDPBackend.FLASH_ATTENTION, 0.0)
    with sdpa_kernel(backend):
        check_training(target, Decoder(dropout), texts(), half=half, matmul="torch")


def test_decoder_on_our_own_products_in_bfloat16(target):
    with sdpa_kernel(SDPBackend.MATH):
        check_training(target, Decoder(0.0), texts(), half=True, matmul="fusile")


def test_convolutions_with_batch_norm(target):
    batches = [(torch.randn(n, 3, 14, 14), torch.randint(CLASSES, (n,))) for n in (6, 9, 6, 9)]
    check_training(target, ConvNet(), batches)

"""Compares the logits of the ResNet-18 example with PyTorch's, for random weights or for those of a file.

usage: resnet18.py PROGRAM [MODEL.safetensors]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

try:
    import numpy as np
    import safetensors.torch
    import torch
    from torch import nn
except ImportError as missing:
    print(f"Skipped: {missing}")
    sys.exit(77)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        narrowing = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*(narrowing if stride > 1 else ()))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.pool = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for n, width in enumerate([64, 128, 256, 512]):
        model.add_module(f"layer{n + 1}", nn.Sequential(Block(max(width // 2, 64), width), Block(width, width)))
    model.mean, model.fc = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), nn.Linear(512, 1000)
    return model


@torch.no_grad()
def main(folder):
    torch.manual_seed(0)
    pixels = nn.functional.interpolate(torch.rand(2, 3, 12, 16) * 255, (300, 401), mode="bilinear").byte()
    images = nn.functional.interpolate(pixels.float(), 224, mode="area") / 255
    images = (images - torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)) / torch.tensor([0.229, 0.224, 0.225]).view(
        3, 1, 1
    )
    model = resnet18()
    path = sys.argv[2] if len(sys.argv) > 2 else folder / "model.safetensors"
    if len(sys.argv) > 2:
        model.load_state_dict(safetensors.torch.load_file(path))
    else:
        model(images)  # This moves the running statistics.
        safetensors.torch.save_file(model.state_dict(), path)
    np.save(folder / "pictures.npy", pixels.movedim(1, 3).numpy())
    subprocess.run([sys.argv[1], path, folder / "pictures.npy", folder / "logits.npy"], check=True)
    ours, theirs = torch.from_numpy(np.load(folder / "logits.npy")), model.eval()(images)
    print(f"The logits reach {theirs.abs().max():.2f}, and differ by {(ours - theirs).abs().max():.2e}")
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))

"""A small one-stage object detector in the manner of YOLO, for the benchmarks. It needs torch."""

import torch
from torch import nn
from torch.nn import functional

STRIDES, WIDTHS = (8, 16, 32), (24, 32, 48)
SIDES, BINS, CLASSES = 4, 8, 5


class Unit(nn.Sequential):
    def __init__(self, inputs, outputs, kernel=1, stride=1):
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):
    """Half of the channels go through a residual pair of units, and everything is joined again."""

    def __init__(self, inputs, outputs):
        super().__init__()
        half = outputs // 2
        self.widen, self.mix = Unit(inputs, outputs), Unit(3 * half, outputs)
        self.residual = nn.Sequential(*(Unit(half, half, 3) for _ in range(2)))

    def forward(self, features):
        parts = self.widen(features).chunk(2, dim=1)
        return self.mix(torch.cat((*parts, parts[1] + self.residual(parts[1])), dim=1))


class Pyramid(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.mix = Unit(3 * width, width)

    def forward(self, features):
        levels = [features]
        for _ in range(2):
            levels.append(functional.max_pool2d(levels[-1], 5, stride=1, padding=2))
        return self.mix(torch.cat(levels, dim=1))


def cell_centres(features):
    rows, columns = (torch.arange(length).float() + 0.5 for length in features.shape[2:])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], dim=-1).view(-1, 2)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.stem = nn.Sequential(Unit(12, 16, 3), Unit(16, 16, 3, stride=2))
        self.stages = nn.ModuleList(
            nn.Sequential(Unit(before, width, 3, stride=2), CrossStage(width, width))
            for before, width in zip((16, fine, middle), WIDTHS, strict=True)
        )
        self.stages[-1].append(Pyramid(coarse))
        self.merges = nn.ModuleList((CrossStage(fine + middle, fine), CrossStage(middle + coarse, middle)))
        self.heads = nn.ModuleList(
            nn.Sequential(Unit(width, 32, 3), nn.Conv2d(32, SIDES * BINS + CLASSES, 1)) for width in WIDTHS
        )
        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False)

    def levels(self, image):
        phases = [image[:, :, row::2, column::2] for row, column in ((0, 0), (0, 1), (1, 0), (1, 1))]
        features, levels = self.stem(torch.cat(phases, dim=1)), []
        for stage in self.stages:
            features = stage(features)
            levels.append(features)
        for place in (1, 0):
            upsampled = functional.interpolate(levels[place + 1], scale_factor=2.0)
            levels[place] = self.merges[place](torch.cat((upsampled, levels[place]), dim=1))
        return levels

    def forward(self, image):
        """For each cell: a box as its centre and size in pixels, and a score for each class."""
        levels, batch = self.levels(image), image.shape[0]
        outputs = [
            head(level).view(batch, SIDES * BINS + CLASSES, -1) for head, level in zip(self.heads, levels, strict=True)
        ]
        logits, scores = torch.cat(outputs, dim=2).split((SIDES * BINS, CLASSES), dim=1)
        cells = logits.shape[2]
        shares = logits.view(batch, SIDES, BINS, cells).transpose(1, 2).softmax(dim=1)
        to_start, to_end = self.expectation(shares).view(batch, SIDES, cells).chunk(2, dim=1)
        centres = torch.cat([cell_centres(level) for level in levels]).transpose(0, 1)[None]
        pixels = [
            torch.full((level.shape[2] * level.shape[3], 1), float(stride))
            for level, stride in zip(levels, STRIDES, strict=True)
        ]
        start, end = centres - to_start, centres + to_end
        boxes = torch.cat(((start + end) / 2, end - start), dim=1) * torch.cat(pixels).transpose(0, 1)
        return torch.cat((boxes, scores.sigmoid()), dim=1)

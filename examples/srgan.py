"""Train SRGAN (Ledig et al., 2016) to enlarge photos: on pixel loss first, then on feature and adversarial losses.

The folder holds photos at any depth, and the small inputs are derived from them. The default is scikit-image's photos.
The paper's sizes are --blocks 16 --width 64 --crop 96. Unlike the paper's, this generator adds to a bicubic
enlargement, which shortens training. The features come from a ResNet instead of a VGG, and the pixel loss stays on.
"""

import time
from pathlib import Path

import common
from common import adversarial_loss, at_least, descend, signed
from tqdm import trange

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.models import load_resnet
from fluvial.nn import functional as F
from fluvial.vision import transforms as T

FEATURE_WEIGHT, ADVERSARIAL_WEIGHT, LARGEST_SIDE = 0.01, 2e-3, 1024
DEFAULT_PHOTOS = (
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png"),
    *("coins.png", "grass.png", "gravel.png", "motorcycle_left.png", "rocket.jpg"),
)


def bicubic(images: Tensor, factor: float) -> Tensor:
    return F.interpolate(images, scale_factor=factor, mode="bicubic", antialias=factor < 1)


def normed(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class SRResNet(nn.Sequential):
    def __init__(self, scale: int, blocks: int, width: int) -> None:
        trunk = (Residual(normed(width, width), nn.PReLU(width), normed(width, width)) for _ in range(blocks))
        layers = [nn.Conv2d(3, width, 9, padding=4), nn.PReLU(width), Residual(*trunk, normed(width, width))]
        for _ in range(scale.bit_length() - 1):
            layers += nn.Conv2d(width, 4 * width, 3, padding=1), nn.PixelShuffle(2), nn.PReLU(width)
        super().__init__(*layers, nn.Conv2d(width, 3, 3, padding=1, bias=False))
        nn.init.zeros_(self[-1].weight)  # it starts as the bicubic enlargement
        self.scale = scale

    def forward(self, small: Tensor) -> Tensor:
        return bicubic(small, self.scale) + super().forward(small)


def discriminator_of(width: int) -> nn.Module:
    layers = [nn.Conv2d(3, width, 3, padding=1), nn.LeakyReLU(0.2), normed(width, width, 2), nn.LeakyReLU(0.2)]
    for wide in 2 * width, 4 * width, 8 * width:
        layers += normed(wide // 2, wide), nn.LeakyReLU(0.2), normed(wide, wide, 2), nn.LeakyReLU(0.2)
    head = nn.Linear(8 * width, 16 * width), nn.LeakyReLU(0.2), nn.Linear(16 * width, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)


def feature_network(name: str) -> nn.Module:
    resnet = load_resnet(name).requires_grad_(False)
    as_imagenet = T.Normalize([-0.03, -0.088, -0.188], [0.458, 0.448, 0.45])  # its mean and deviation, from -1 to 1
    return nn.Sequential(as_imagenet, resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool, resnet.layer1)


def read(folder: Path | None, crop: int) -> list[Tensor]:
    def middle(photo):  # bounds the memory that each photo takes, and lets every scale divide it
        if min(photo.size) < crop:
            raise ValueError(f"{photo.width}x{photo.height} is smaller than --crop {crop}")
        return T.CenterCrop([min(side, max(crop, LARGEST_SIDE)) // 8 * 8 for side in (photo.height, photo.width)])(
            photo
        )

    if folder is None:
        files = [common.package_folder("skimage", "scikit-image") / "data" / name for name in DEFAULT_PHOTOS]
    else:
        files = common.photo_files(folder)
    return list(common.read_photos(files, middle).values())


def main() -> None:
    parser = common.parser_for("srgan", __doc__, steps=300)
    parser.add_argument("--warm-up", type=at_least(1), default=1400, help="steps on pixel loss, before the --steps")
    parser.add_argument("--scale", type=int, choices=[2, 4, 8], default=4)
    parser.add_argument("--crop", type=at_least(16), default=48, help="the side of a target, a multiple of 8")
    parser.add_argument("--blocks", type=at_least(1), default=4)
    parser.add_argument("--width", type=at_least(2), default=32)
    parser.add_argument("--batch-size", type=at_least(2), default=16)
    parser.add_argument("--features", default="timm/resnet18.a1_in1k", help="a ResNet's folder or hub name")
    options, start = parser.parse_args(), time.perf_counter()
    with common.errors_in_one_line():
        if options.crop % 8:
            raise ValueError(f"--crop must be a multiple of 8, but is {options.crop}.")
        photos = read(options.data, options.crop)
        split = common.hold_out(len(photos), "usable photos", least=2, share=min(0.2, 20 / max(len(photos), 1)))
        train, test = ([photos[index] for index in part] for part in split)
        features = feature_network(options.features)
        options.output.mkdir(parents=True, exist_ok=True)

    flow.manual_seed(options.seed)
    generator = SRResNet(options.scale, options.blocks, options.width)
    discriminator = discriminator_of(options.width // 2)
    optimizer = flow.optim.Adam(generator.parameters())
    schedule = flow.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.warm_up, eta_min=1e-4)
    discriminator_optimizer = flow.optim.Adam(discriminator.parameters(), 1e-4)
    augment = T.Compose([T.RandomCrop(options.crop), T.RandomHorizontalFlip(), T.RandomVerticalFlip()])

    def crops() -> tuple[Tensor, Tensor]:
        chosen = flow.randint(len(train), (options.batch_size,)).tolist()
        large = signed(flow.stack([augment(train[index]) for index in chosen]))
        return bicubic(large, 1 / options.scale), large

    @flow.compile(static=True)
    def pixel_step(small: Tensor, large: Tensor) -> None:
        descend(optimizer, F.mse_loss(generator(small), large))

    @flow.compile(static=True)
    def adversarial_step(small: Tensor, large: Tensor) -> None:
        fake = generator(small)
        on_real, on_fake = discriminator(large), discriminator(fake.detach())
        descend(discriminator_optimizer, adversarial_loss(on_real, True) + adversarial_loss(on_fake, False))
        content = F.mse_loss(fake, large) + FEATURE_WEIGHT * F.mse_loss(features(fake), features(large))
        descend(optimizer, content + ADVERSARIAL_WEIGHT * adversarial_loss(discriminator(fake), True))

    @flow.no_grad()
    def report(name: str, enlarge) -> Tensor:
        """Print the scores on whole held-out photos, and return a detail of the first few."""
        decibels, distance, details = 0.0, 0.0, []
        for photo in test:
            large = signed(photo[None])
            output = enlarge(bicubic(large, 1 / options.scale)).clamp(-1, 1)
            decibels += 10 * flow.log10(4 / F.mse_loss(output, large)).item() / len(test)
            distance += F.mse_loss(features(output), features(large)).item() / len(test)
            details.append(T.CenterCrop(256)(output))
        print(f"  {name}: PSNR {decibels:.2f} dB, feature error {distance:.4f}, at {time.perf_counter() - start:.0f} s")
        return flow.cat(details[:4])

    print(f"Enlarged {options.scale} times, on {len(test)} held-out photos:")
    columns = [report("bicubic", lambda small: bicubic(small, options.scale))]
    for name, step, count in ("srresnet", pixel_step, options.warm_up), ("srgan", adversarial_step, options.steps):
        generator.train()
        for _ in trange(count, desc=name, leave=False, disable=None):
            step(*crops())
            if step is pixel_step:
                schedule.step()
        columns.append(report(name, generator.eval()))
        flow.save(generator.state_dict(), options.output / f"{name}.safetensors")
    columns.append(flow.stack([T.CenterCrop(256)(signed(photo)) for photo in test[:4]]))
    common.save_rows(flow.stack(columns, 1), options.output / "bicubic_srresnet_srgan_original.png")


if __name__ == "__main__":
    main()

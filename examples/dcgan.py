"""Train a DCGAN (Radford et al., 2015) to make new images like those in a folder.

The folder holds photos at any depth, or MNIST's IDX files. The default is Fashion-MNIST.
The paper's sizes are --size 64 --width 128 --batch-size 128.
"""

import time
from itertools import pairwise

import common
from common import adversarial_loss, at_least, descend, signed
from tqdm import trange

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.vision import transforms as T

NOISE, LEARNING_RATE = 100, 6e-4  # three times the rate of the paper, which suits a short run


def networks(channels: int, size: int, width: int) -> tuple[nn.Module, nn.Module]:
    """The generator and the discriminator, which mirror each other between 4x4 maps and the image."""
    widths = [width << level for level in range(size.bit_length() - 3)]
    up = [nn.Linear(NOISE, widths[-1] * 16, bias=False), nn.Unflatten(1, (-1, 4, 4))]
    for wide, narrow in pairwise([*reversed(widths), channels]):
        up += nn.BatchNorm2d(wide), nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=False)
    down = [nn.Conv2d(channels, width, 4, 2, 1), nn.LeakyReLU(0.2)]
    for narrow, wide in pairwise(widths):
        down += nn.Conv2d(narrow, wide, 4, 2, 1, bias=False), nn.BatchNorm2d(wide), nn.LeakyReLU(0.2)
    generator = nn.Sequential(*up, nn.Tanh())
    discriminator = nn.Sequential(*down, nn.Flatten(), nn.Linear(widths[-1] * 16, 1))
    return generator.apply(common.initialize_as_dcgan), discriminator.apply(common.initialize_as_dcgan)


def sliced_wasserstein(first: Tensor, second: Tensor) -> float:
    """How far apart two equally large sets of images lie, on average over 512 fixed directions in pixel space."""
    directions = flow.randn(first[0].numel(), 512, generator=flow.Generator().manual_seed(0))
    directions = nn.functional.normalize(directions, dim=0)
    first, second = ((images.flatten(1) @ directions).sort(0).values for images in (first, second))
    return (first - second).abs().mean().item()


@flow.no_grad()
def generate(generator: nn.Module, noise: Tensor) -> Tensor:
    return flow.cat([generator.eval()(part) for part in noise.split(128)])


def main() -> None:
    parser = common.parser_for("dcgan", __doc__, steps=2500)
    parser.add_argument("--size", type=int, choices=[16, 32, 64, 128, 256], default=32)
    parser.add_argument("--width", type=at_least(1), default=32, help="channels next to the image")
    parser.add_argument("--batch-size", type=at_least(2), default=32)
    options, start = parser.parse_args(), time.perf_counter()
    with common.errors_in_one_line():
        images = common.fashion_mnist(options.data, options.size)
        if images is None:
            square = T.Resize(options.size), T.CenterCrop(options.size)
            images = list(common.read_photos(common.photo_files(options.data), *square).values())
        split = common.hold_out(len(images), "readable images", least=10)
        train, test = (flow.stack([images[index] for index in part]) for part in split)
        options.output.mkdir(parents=True, exist_ok=True)

    flow.manual_seed(options.seed)
    generator, discriminator = networks(train.shape[1], options.size, options.width)
    generator_optimizer = flow.optim.Adam(generator.parameters(), LEARNING_RATE, betas=(0.5, 0.999))
    discriminator_optimizer = flow.optim.Adam(discriminator.parameters(), LEARNING_RATE, betas=(0.5, 0.999))

    @flow.compile(static=True)
    def step(real: Tensor) -> Tensor:
        fake = generator(flow.randn(len(real), NOISE))
        on_real, on_fake = discriminator(signed(real)), discriminator(fake.detach())
        descend(discriminator_optimizer, adversarial_loss(on_real, True) + adversarial_loss(on_fake, False))
        descend(generator_optimizer, loss := adversarial_loss(discriminator(fake), True))
        return loss.detach()

    for _ in (progress := trange(options.steps, leave=False, disable=None)):
        loss = step(train[flow.randint(len(train), (options.batch_size,))])
        progress.set_postfix(generator_loss=loss.item(), refresh=False)

    flow.save(generator.state_dict(), options.output / "generator.safetensors")
    common.save_rows(generate(generator, flow.randn(96, NOISE)).split(12), options.output / "samples.png")
    candidates = {
        "the mean image": signed(train.mean(0, dtype=flow.float32)).expand(test.shape),
        "generated": generate(generator, flow.randn(len(test), NOISE)),
        "training images": signed(train[: len(test)]),  # as near as a perfect generator would come
    }
    print(f"Sliced Wasserstein distance to {len(test)} held-out images, after {time.perf_counter() - start:.0f} s:")
    for name, candidate in candidates.items():
        print(f"  {name}: {sliced_wasserstein(candidate, signed(test)):.4f}")


if __name__ == "__main__":
    main()

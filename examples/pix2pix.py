"""Train Pix2pix (Isola et al., 2016) to turn one kind of image into another.

The folder holds pairs side by side (--input left or right), or photos from which the inputs are derived (--input edges
or grey). The default is Fashion-MNIST, with derived edges. The paper's sizes are --size 256 --width 64 --batch-size 1.
"""

import time
from itertools import pairwise

import common
from common import adversarial_loss, at_least, descend, signed
from tqdm import trange

import fluvial as flow
from fluvial import Tensor, nn
from fluvial.nn import functional as F
from fluvial.vision import transforms as T

L1_WEIGHT = 100


def stage(convolution: type[nn.Module], inputs: int, outputs: int, stride: int = 2) -> nn.Module:
    activation = nn.LeakyReLU(0.2) if convolution is nn.Conv2d else nn.ReLU()
    return nn.Sequential(convolution(inputs, outputs, 4, stride, 1, bias=False), nn.BatchNorm2d(outputs), activation)


class UNet(nn.Module):
    """Down to 2x2 maps and up again. Each level on the way up also sees its twin from the way down."""

    def __init__(self, channels: int, size: int, width: int) -> None:
        super().__init__()
        widths = [width * min(2**level, 8) for level in range(size.bit_length() - 2)]
        self.first = nn.Sequential(nn.Conv2d(channels, width, 4, 2, 1), nn.LeakyReLU(0.2))
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, (outer, inner) in enumerate(pairwise(widths), 2):
            self.down.append(stage(nn.Conv2d, outer, inner))
            self.up.insert(0, stage(nn.ConvTranspose2d, inner if level == len(widths) else 2 * inner, outer))
        self.up[0].append(nn.Dropout(0.5))
        self.last = nn.ConvTranspose2d(2 * width, channels, 4, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, skipped = self.first(x), []
        for down in self.down:
            skipped.append(x)
            x = down(x)
        for up in self.up:
            x = flow.cat([up(x), skipped.pop()], 1)
        return self.last(x).tanh()


def patch_gan(channels: int, size: int, width: int) -> nn.Module:
    """A verdict on each patch of an input beside its output. Patches are 16 pixels wide, and up to 70 in big images."""
    halvings = min(size.bit_length() - 5, 3)
    layers = [nn.Conv2d(2 * channels, width, 4, 2, 1), nn.LeakyReLU(0.2)]
    layers += (stage(nn.Conv2d, width << level, 2 * width << level) for level in range(halvings - 1))
    layers += [stage(nn.Conv2d, width << halvings - 1, width << halvings, stride=1)]
    return nn.Sequential(*layers, nn.Conv2d(width << halvings, 1, 4, 1, 1))


def pairs(images: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    """The inputs and the targets for a batch of bytes."""
    images = signed(images)
    if kind in ("left", "right"):
        left, right = images.chunk(2, -1)
        return (left, right) if kind == "left" else (right, left)
    source = T.functional.rgb_to_grayscale(images) if images.shape[1] == 3 else images
    if kind == "edges":  # where a pixel is clearly brighter than its surroundings
        surroundings = F.avg_pool2d(source, 3, 1, 1, count_include_pad=False)
        source = flow.where(source - surroundings > 0.08, -1.0, 1.0)
    return source.expand_as(images), images


def main() -> None:
    parser = common.parser_for("pix2pix", __doc__, steps=1500)
    parser.add_argument("--input", choices=["left", "right", "edges", "grey"], help="needed with a folder")
    parser.add_argument("--size", type=int, choices=[32, 64, 128, 256, 512], default=32)
    parser.add_argument("--width", type=at_least(1), default=32, help="channels next to the image")
    parser.add_argument("--batch-size", type=at_least(1), default=16)
    options, start = parser.parse_args(), time.perf_counter()
    kind, size = options.input or "edges", options.size
    with common.errors_in_one_line():
        if options.data and not options.input:
            raise ValueError("pass --input left or right for pairs side by side, or --input edges or grey for photos.")
        images = common.fashion_mnist(options.data, size)
        if images is None:
            fit = [T.Resize((size, 2 * size))] if kind in ("left", "right") else [T.Resize(size), T.CenterCrop(size)]
            images = list(common.read_photos(common.photo_files(options.data), *fit).values())
        elif kind != "edges":
            raise ValueError(f"IDX files hold single grey images, so --input {kind} needs a folder of photos.")
        split = common.hold_out(len(images), "readable images", least=4)
        train, test = (flow.stack([images[index] for index in part]) for part in split)
        options.output.mkdir(parents=True, exist_ok=True)

    flow.manual_seed(options.seed)
    generator = UNet(train.shape[1], size, options.width).apply(common.initialize_as_dcgan)
    discriminator = patch_gan(train.shape[1], size, options.width).apply(common.initialize_as_dcgan)
    generator_optimizer = flow.optim.Adam(generator.parameters(), 2e-4, betas=(0.5, 0.999))
    discriminator_optimizer = flow.optim.Adam(discriminator.parameters(), 2e-4, betas=(0.5, 0.999))
    jitter = T.Compose([T.RandomCrop(size, size // 16, padding_mode="edge"), T.RandomHorizontalFlip()])

    @flow.compile(static=True)
    def step(source: Tensor, target: Tensor) -> Tensor:
        def verdict(output: Tensor, real: bool) -> Tensor:
            return adversarial_loss(discriminator(flow.cat([source, output], 1)), real)

        fake = generator(source)
        descend(discriminator_optimizer, (verdict(target, True) + verdict(fake.detach(), False)) / 2)
        error = F.l1_loss(fake, target)
        descend(generator_optimizer, verdict(fake, True) + L1_WEIGHT * error)
        return error.detach()

    for _ in (progress := trange(options.steps, leave=False, disable=None)):
        batch = flow.cat(pairs(train[flow.randint(len(train), (options.batch_size,))], kind), 1)
        progress.set_postfix(l1=step(*jitter(batch).chunk(2, 1)).item(), refresh=False)

    flow.save(generator.state_dict(), options.output / "generator.safetensors")
    sources, targets = pairs(test, kind)
    with flow.no_grad():
        outputs = flow.cat([generator.eval()(part) for part in sources.split(options.batch_size)])
    common.save_rows([sources[:12], outputs[:12], targets[:12]], options.output / "input_output_target.png")
    median = pairs(train[:1000], kind)[1].median(0).values  # under L1, the best guess that ignores the input
    print(f"L1 error from 0 to 1 on {len(test)} held-out images, after {time.perf_counter() - start:.0f} s:")
    for name, guess in {"the input itself": sources, "the median target": median, "generated": outputs}.items():
        print(f"  {name}: {(guess - targets).abs().mean().item() / 2:.4f}")


if __name__ == "__main__":
    main()

"""Makes tests/fixtures/media: small images and recordings in many formats.

Beside each image stands what Pillow sees in it, as a PPM. Each recording holds the same tones, so the tests know what
to hear. Needs Pillow, NumPy and the ffmpeg program.
"""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/media"
ORIENTATION = 0x0112
WIDTH, HEIGHT = 19, 11

# For a quarter of a second: 440 Hz on the left and 1,000 Hz on the right, or their mean.
LEFT, RIGHT = "0.8*sin(2*PI*440*t)", "0.4*sin(2*PI*1000*t)"
MONO, STEREO = f"({LEFT}+{RIGHT})/2", f"{LEFT}|{RIGHT}"
RECORDINGS = {
    "u8_8000.wav": (MONO, 8000, "-c:a pcm_u8"),
    "s16_16000.wav": (MONO, 16000, "-c:a pcm_s16le"),
    "s24_11025_stereo.wav": (STEREO, 11025, "-c:a pcm_s24le"),
    "s32_8000.wav": (MONO, 8000, "-c:a pcm_s32le"),
    "f32_8000.wav": (MONO, 8000, "-c:a pcm_f32le"),
    "f64_4000.wav": (MONO, 4000, "-c:a pcm_f64le"),
    "mulaw_8000.wav": (MONO, 8000, "-c:a pcm_mulaw"),
    "piped_8000.wav": (MONO, 8000, "-seekable 0"),
    "s16_8000.aiff": (MONO, 8000, ""),
    "44100_stereo.flac": (STEREO, 44100, "-sample_fmt s16 -metadata_header_padding 0"),
    "96000.flac": (MONO, 96000, "-sample_fmt s16 -metadata_header_padding 0"),
    "44100_stereo.mp3": (STEREO, 44100, "-b:a 128k"),
    "vorbis.ogg": (MONO, 22050, "-c:a libvorbis"),
    "opus.ogg": (MONO, 48000, "-c:a libopus"),
    # As a browser records it, with no duration in its header.
    "browser.webm": (STEREO, 48000, "-c:a libopus -live 1"),
    "aac.m4a": (STEREO, 44100, "-c:a aac"),
}


def ffmpeg(source: str, options: str, name: str) -> None:
    command = ["ffmpeg", "-v", "error", "-y", "-f", "lavfi", "-i", source, "-bitexact", *options.split()]
    subprocess.run([*command, FOLDER / name], check=True)


def make_recordings() -> None:
    for name, (tones, rate, options) in RECORDINGS.items():
        ffmpeg(f"aevalsrc={tones}:s={rate}", f"-t 0.25 {options}", name)
    ffmpeg("anullsrc=r=8000:cl=mono", "-t 600 -sample_fmt s16 -frame_size 32768", "ten_minutes.flac")
    # Dense frames first, so that a length guessed from them falls short.
    noise_then_silence = "aevalsrc=(random(0)-0.5)*lt(t\\,0.2):s=44100"
    ffmpeg(noise_then_silence, "-t 2 -q:a 0 -write_xing 0", "no_length.mp3")
    ffmpeg("anullsrc=r=8000:cl=mono", "-t 3 -c:a aac", "three_seconds.m4a")
    ffmpeg("anullsrc=r=8000:cl=mono", "-t 3 -c:a libopus -b:a 6k -live 1", "three_seconds.webm")
    ffmpeg("color=s=16x16", "-t 0.1 -c:v libvpx", "no_sound.webm")


def save(image: Image.Image, name: str, **options: Any) -> None:
    image.save(FOLDER / name, **options)
    seen = ImageOps.exif_transpose(Image.open(FOLDER / name))
    if seen.mode.startswith("I"):
        # Pillow clips 16 bits of grey, where it takes the high byte of colours.
        seen = Image.fromarray((np.asarray(seen) >> 8).astype(np.uint8))
    on_white = Image.alpha_composite(Image.new("RGBA", seen.size, "white"), seen.convert("RGBA"))
    on_white.convert("RGB").save(FOLDER / f"{name}.ppm")


def turned(orientation: int) -> Image.Exif:
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


def make_images() -> None:
    random = np.random.default_rng(0)
    rgba = Image.fromarray(random.integers(0, 256, (HEIGHT, WIDTH, 4), dtype=np.uint8))
    rgb = rgba.convert("RGB")
    palette = rgb.quantize(16)
    for orientation in range(1, 9):
        save(rgb, f"exif{orientation}.jpg", exif=turned(orientation))
    save(rgb.resize((3, 131)), "tall_exif6.png", exif=turned(6))
    save(rgb, "exif8.webp", exif=turned(8))
    save(rgb, "progressive.jpg", progressive=True)
    save(rgb.convert("L"), "grey.jpg")
    save(Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "cmyk.jpg")
    save(rgba, "alpha.png")
    save(rgb.convert("L"), "grey.png")
    save(rgba.convert("LA"), "grey_alpha.png")
    save(rgb.convert("1"), "one_bit.png")
    save(palette, "palette.png", transparency=3)
    save(Image.fromarray(random.integers(0, 65536, (HEIGHT, WIDTH), dtype=np.uint16)), "grey16.png")
    save(rgb.resize((300, 1)), "sliver.png")
    save(rgb, "lossy.webp")
    save(rgba, "alpha.webp", lossless=True)
    save(rgb, "animated.webp", lossless=True, save_all=True, append_images=[ImageOps.invert(rgb)])
    save(palette.resize((WIDTH, 17)), "interlaced.gif", transparency=3, interlace=True)
    save(palette, "animated.gif", save_all=True, append_images=[ImageOps.mirror(palette)])
    save(rgb, "plain.bmp")
    save(rgba, "alpha.tiff")
    # Pillow writes neither 16 bits of colour nor interlaced rows.
    ffmpeg(f"testsrc=s={WIDTH}x{HEIGHT}", "-frames:v 1 -pix_fmt rgb48be -flags +ildct", "interlaced16.png")
    Image.open(FOLDER / "interlaced16.png").convert("RGB").save(FOLDER / "interlaced16.png.ppm")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    make_images()
    make_recordings()

"""Colour profiles for the tests, built by hand so that the right colours can be worked out."""

import itertools
import struct

import numpy as np

D50 = (0.9642, 1.0, 0.8249)
# The XYZ of sRGB's red, green and blue, under D50.
PRIMARIES = (0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)
LINEAR = b"curv" + bytes(8)


def xyz(values):
    return b"XYZ " + bytes(4) + struct.pack(">3i", *(round(65536 * each) for each in values))


def profile(kind, space, connection, tags):
    tags, table, data = {b"wtpt": xyz(D50), **tags}, b"", b""
    start = 132 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, start + len(data), len(content))
        data += content
    header = struct.pack(">I4xI", start + len(data), 0x02100000) + kind + space + connection
    header = (header.ljust(36, b"\0") + b"acsp").ljust(68, b"\0") + xyz(D50)[8:]
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data


def encoded_in_srgb(linear):
    light = np.asarray(linear) / 255
    return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def grey_inks():
    """Any ink but black prints the grey of L* 50, which is 119 in sRGB."""
    corners = itertools.product((0, 1), repeat=4)
    lab = b"".join(
        bytes([0 if inks[3] else 128 if any(inks) else 255, 128, 128]) for inks in corners
    )
    identity, ramp = (np.eye(3) * 65536).astype(">i4").tobytes(), bytes(range(256))
    return b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity + ramp * 4 + lab + ramp * 3


LINEAR_GREY = profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": LINEAR})
LINEAR_BGR = profile(
    b"mntr",
    b"RGB ",
    b"XYZ ",
    dict(zip((b"bXYZ", b"gXYZ", b"rXYZ"), map(xyz, PRIMARIES), strict=True))
    | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), LINEAR),
)
GREY_INKS = profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": grey_inks()})

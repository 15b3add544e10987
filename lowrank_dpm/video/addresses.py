"""Names for the addresses of streams, any part of which but the host may be a secret."""

import hmac
import os
import re
from contextlib import suppress
from functools import cache

from platformdirs import user_state_path

from lowrank_dpm.support.errors import InputError
from lowrank_dpm.support.files import atomic_path

CAMERA = re.compile(r"camera:(.+)|(/dev/video\d+)")
SCHEMES = "rtsp, rtsps, rtmp, rtmps, rtp, srt, tcp, udp, http, https"

_READABLE = re.compile(f"(?i)({SCHEMES.replace(', ', '|')})://")
_LIKE_AN_ADDRESS = re.compile(r"(?is)\w\w(:/|:\\|//)|:(?![/\\]).*@|[?;&]\w+=|(pass|pwd|token)\w*=")
_PARTS = re.compile(r"(?s)(\w+://)(?:[^/?#]*@)?((?:[\w.-]*|\[[\w:.%]+\])(?::\d+)?)([/?#;].*)?")
_NUMERIC_HOST = re.compile(r"(\d+(\.\d+){3}|\[.*\]|localhost)(:\d+)?")
_PLAIN_PATH = re.compile(r"(/[a-z]{0,10}\d?(\.[a-z]\w{1,4})?)?")
"""One short word, as in /stream1 or /live.sdp. Longer paths hold tokens and even passwords."""
_KEY_BYTES = 32


def is_stream(source: str) -> bool:
    """Whether this names a camera or a network stream."""
    return bool(CAMERA.fullmatch(source) or _READABLE.match(source))


def has_host(address: str) -> bool:
    """Not if a password has a bare / ? or #, for which FFmpeg would call up the user's name."""
    return bool(_PARTS.fullmatch(address))


def public_name(source: str) -> str:
    """A path as it is. An address, even a mistyped one, gets a code in place of what is secret."""
    is_file = not is_stream(source) and os.path.lexists(source)
    if is_file or CAMERA.fullmatch(source) or not _LIKE_AN_ADDRESS.search(source):
        return source
    shown = "address"
    if parts := _PARTS.fullmatch(source):
        scheme, host, rest = parts.groups("")
        path = rest.partition("?")[0]
        # With a late @, what was taken for a host may be a piece of a password.
        if re.search(r"(?s)://.*[/?#;].*@", source) and not _NUMERIC_HOST.fullmatch(host):
            host = path = ""
        is_key = scheme.lower().startswith("rtmp") or "@" in rest or not _PLAIN_PATH.fullmatch(path)
        shown = scheme + host + ("" if is_key else path)
    if shown == source:
        return source
    return f"{shown}#{hmac.digest(_private_key(), os.fsencode(source), 'sha256')[:4].hex()}"


def refuse_address(role: str, value: object) -> None:
    """Taken for a path or a name, an address would show its password in a message or a folder."""
    if isinstance(value, str) and re.search(r"\w\w://", value) and not os.path.lexists(value):
        raise InputError(
            f"{role} cannot be the address {public_name(value)}; only an input of detect can"
        )


@cache
def _private_key() -> bytes:
    """With a plain hash, anyone could try passwords. Where it cannot be kept, it lasts a run."""
    path, key = user_state_path("lowrank-dpm") / "address-key", os.urandom(_KEY_BYTES)
    with suppress(OSError):
        if not path.exists() or path.stat().st_size != _KEY_BYTES:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(path) as temporary:
                temporary.chmod(0o600)
                temporary.write_bytes(key)
        return path.read_bytes()
    return key

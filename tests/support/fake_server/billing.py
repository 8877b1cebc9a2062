"""Token counts and prompt caching by the providers' published rules, the same for every client.

A token is approximated as four characters of JSON, so a cost compares clients but predicts no invoice.
"""

import base64
import hashlib
import json
import struct
import threading
import time
from dataclasses import dataclass

MIN_CACHED_TOKENS = 1024
LOOKBACK_BLOCKS = 20
TTL_SECONDS = {"5m": 300, "1h": 3600}


@dataclass
class Tokens:
    uncached: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    output: int = 0

    @property
    def input(self):
        return self.uncached + self.cache_read + self.cache_write_5m + self.cache_write_1h

    def compute_cost(self, input=2.0, output=10.0, cache_read=0.10):
        """Return the cost in US dollars. Prices are per million tokens, by default claude-sonnet-5-6's."""
        written = 1.25 * self.cache_write_5m + 2 * self.cache_write_1h
        return (input * (self.uncached + written) + cache_read * self.cache_read + output * self.output) / 1e6


def get_png_size(data):
    head = base64.b64decode(data[:32])
    return struct.unpack(">II", head[16:24]) if head.startswith(b"\x89PNG") else (1000, 1000)


def count_tokens(value):
    if isinstance(value, dict) and value.get("type") in ("image", "image_url", "input_image"):
        url = value.get("image_url", "")
        url = url["url"] if isinstance(url, dict) else url
        width, height = get_png_size(value.get("source", {}).get("data") or url.partition(",")[2])
        return min(width * height // 750 + 1, 1600)
    if isinstance(value, dict):
        return sum(1 + count_tokens(item) for name, item in value.items() if name != "signature")
    if isinstance(value, list):
        return sum(map(count_tokens, value))
    return (len(str(value)) + 3) // 4


def hash_prefixes(model, blocks):
    """Return the hash and token count of each prefix of `blocks`, starting with the empty one."""
    digest, total = hashlib.sha256(model.encode()), 0
    chain = [(digest.hexdigest(), 0)]
    for block in blocks:
        digest.update(json.dumps(block, sort_keys=True).encode())
        total += count_tokens(block)
        chain.append((digest.hexdigest(), total))
    return chain


class PromptCache:
    def __init__(self):
        self._entries = {}
        self._lock = threading.Lock()
        self._clock_offset = 0

    def advance_clock(self, seconds):
        self._clock_offset += seconds

    def charge_with_markers(self, prefixes, markers):
        """Apply Anthropic's rule: write entries at `markers`, and look up to 20 blocks before each."""
        with self._lock:
            now = time.monotonic() + self._clock_offset
            candidates = {i for end in markers for i in range(max(end - LOOKBACK_BLOCKS, 0) + 1, end + 1)}
            hits = [i for i in candidates if self._entries.get(prefixes[i][0], (0, 0))[0] > now]
            for i in hits:
                lifetime = self._entries[prefixes[i][0]][1]
                self._entries[prefixes[i][0]] = (now + lifetime, lifetime)
            covered = prefixes[max(hits, default=0)][1]
            tokens = Tokens(cache_read=covered)
            for end, ttl in sorted(markers.items()):
                key, length = prefixes[end]
                if length < MIN_CACHED_TOKENS or end in hits:
                    continue
                self._entries[key] = (now + TTL_SECONDS[ttl], TTL_SECONDS[ttl])
                written, covered = max(length - covered, 0), max(length, covered)
                if ttl == "1h":
                    tokens.cache_write_1h += written
                else:
                    tokens.cache_write_5m += written
            tokens.uncached = prefixes[-1][1] - covered
            return tokens

    def charge_automatic(self, prefixes):
        """Apply OpenAI's rule: read the longest unexpired prefix, in multiples of 128 tokens."""
        with self._lock:
            now = time.monotonic() + self._clock_offset
            cached_tokens = max(
                (n for key, n in prefixes if self._entries.get(key, (0, 0))[0] > now), default=0
            )
            self._entries.update({key: (now + TTL_SECONDS["5m"], TTL_SECONDS["5m"]) for key, _ in prefixes})
            read = cached_tokens // 128 * 128 if cached_tokens >= MIN_CACHED_TOKENS else 0
            return Tokens(uncached=prefixes[-1][1] - read, cache_read=read)

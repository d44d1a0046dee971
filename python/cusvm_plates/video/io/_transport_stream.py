"""Splits an MPEG transport stream where its video streams change, and detects missing data.

PyAV ignores streams that appear after a container is opened, and keeps each stream's first codec.
"""

import itertools
import re
import struct
import zlib
from collections.abc import Iterable, Iterator

PACKET_BYTES = 188
PACKET_STRIDES = (188, 192, 204)  # M2TS adds a timestamp to each packet, and DVB adds parity.
SYNC_BYTE = 0x47
MIN_SYNC_COUNT = 5  # This many sync bytes at one stride identify the packet boundaries.
PROBE_BYTES = 2048
PAT_TABLE_ID = 0
PMT_TABLE_ID = 2
# MPEG-1, MPEG-2, MPEG-4, H.264, H.265, H.266, AVS, AVS2, AVS3 and VC-1
VIDEO_STREAM_TYPES = {0x01, 0x02, 0x10, 0x1B, 0x24, 0x33, 0x42, 0xD2, 0xD4, 0xEA}
_NON_ZERO_PATTERN = re.compile(rb"[^\0]")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def find_packet_stride(head: bytes) -> int | None:
    """Return the distance between the packets in `head`, or None for another format."""
    for stride, offset in itertools.product(PACKET_STRIDES, range(max(PACKET_STRIDES))):
        sync_bytes = head[offset::stride]
        # The fourth byte of a packet is never 0x47, unlike that of a run in an uncompressed image.
        if sync_bytes.count(SYNC_BYTE) == len(sync_bytes) >= MIN_SYNC_COUNT and (
            SYNC_BYTE not in head[offset + 3 :: stride][:MIN_SYNC_COUNT]
        ):
            return stride
    return None


class ChunkReader:
    """A readable file over an iterable of non-empty chunks."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._buffer = iter(chunks), b""

    def read(self, size: int, /) -> bytes:
        buffer = self._buffer or next(self._chunks, b"")
        self._buffer = buffer[size:]
        return buffer[:size]


class TransportStream:
    """A transport stream as consecutive parts, each of which has constant video streams."""

    def __init__(self, chunks: Iterable[bytes], stride: int) -> None:
        self.is_damaged = False
        self._batches = self._split_packets(chunks, stride)
        self._pending_packets: list[bytes] = []
        self._follows_pat = False
        self._last_pat_packets: list[bytes] = []
        self._tables: dict[bytes | None, bytes | dict[int, int]] = {}
        self._counters: dict[int, int | None] = {}  # The last continuity counter of each video PID
        self.current_part = self._read_part()

    def skip_to_next_part(self) -> bool:
        """Advance `current_part`, and return whether there was a next part."""
        for _ in self.current_part:
            pass
        self._tables.clear()
        self._counters.clear()
        self.current_part = self._read_part()
        return bool(self._pending_packets)

    def _read_part(self) -> Iterator[bytes]:
        for packets in itertools.chain([self._pending_packets], self._batches):
            self._pending_packets = []
            for index, packet in enumerate(packets):
                if self._inspect_packet(packet):
                    self._pending_packets = [*self._last_pat_packets, *packets[index:]]
                    packets = packets[:index]
                    break
            if packets:
                yield b"".join(packets)
            if self._pending_packets:
                return

    def _split_packets(self, chunks: Iterable[bytes], stride: int) -> Iterator[list[bytes]]:
        """Yield the packets that each chunk completes, and skip the bytes between packets."""
        data, offset, is_aligned, padding_bytes = b"", 0, False, stride - PACKET_BYTES
        for chunk in itertools.chain(chunks, [None]):
            data, offset, packets = data[offset:] + (chunk or b""), 0, []
            while len(data) - offset >= (PACKET_BYTES if chunk is None else 2 * stride + 1):
                sync_bytes = data[offset : offset + (1 if is_aligned else 2 * stride + 1) : stride]
                if is_aligned := sync_bytes.count(SYNC_BYTE) == len(sync_bytes):
                    packets.append(data[offset : offset + PACKET_BYTES])
                    offset += stride
                    continue
                # Zeros are padding, and so is the timestamp before the first M2TS packet.
                self.is_damaged |= data[offset] != 0 and padding_bytes <= 0
                padding_bytes -= 1
                match = _NON_ZERO_PATTERN.search(data, offset + 1)
                offset = match.start() if match else len(data)
            yield packets
        self.is_damaged |= any(data[offset:])

    def _inspect_packet(self, packet: bytes) -> bool:
        """Check the continuity of the video, and return whether `packet` starts a new part."""
        pid = (packet[1] & 0x1F) << 8 | packet[2]
        has_adaptation_field, has_payload = packet[3] & 0x20, packet[3] & 0x10
        is_unit_start = packet[1] & 0x40
        if pid in self._counters and has_payload:
            last_counter, counter = self._counters[pid], packet[3] & 0x0F
            self._counters[pid] = counter
            if last_counter is not None and (counter - last_counter) % 16 > 1:
                # Where recordings were concatenated, the counter jumps at a new frame after a PAT.
                is_announced = has_adaptation_field and packet[4] and packet[5] & 0x80
                self.is_damaged |= not (is_announced or (is_unit_start and self._follows_pat))
            self._follows_pat = False
        elif is_unit_start and has_payload:
            payload = packet[5 + packet[4] if has_adaptation_field else 4 :]
            if table := _extract_table(payload):
                if table[0] == PAT_TABLE_ID:
                    self._last_pat_packets, self._follows_pat = [packet], True
                return self._update_table(table)
        return False

    def _update_table(self, table: bytes) -> bool:
        """Store a PAT's programs or a PMT's video streams, and return whether they changed."""
        if table[0] == PAT_TABLE_ID:
            key, entries = None, table[8:]
        else:
            key, entries = table[3:5], _parse_video_streams(table)
            self._counters = dict.fromkeys(entries) | self._counters
        return self._tables.setdefault(key, entries) != entries


def _extract_table(payload: bytes) -> bytes | None:
    """Return the intact PAT or PMT in `payload` without its CRC, or None."""
    table = payload[1 + payload[0] :] if payload else b""
    table = table[: 3 + (int.from_bytes(table[1:3]) & 0x0FFF)]
    if len(table) < 12 or table[0] not in (PAT_TABLE_ID, PMT_TABLE_ID):
        return None
    # The CRC of MPEG-2 is zlib's, with the bits of each byte reversed.
    return table[:-4] if zlib.crc32(table.translate(_REVERSED_BITS)) == 0xFFFFFFFF else None


def _parse_video_streams(pmt: bytes) -> dict[int, int]:
    """Return the stream type of each video PID."""
    stream_types, offset = {}, 12 + (int.from_bytes(pmt[10:12]) & 0x0FFF)
    while offset + 5 <= len(pmt):
        stream_type, pid, descriptor_bytes = struct.unpack_from(">BHH", pmt, offset)
        if stream_type in VIDEO_STREAM_TYPES:
            stream_types[pid & 0x1FFF] = stream_type
        offset += 5 + (descriptor_bytes & 0x0FFF)
    return stream_types

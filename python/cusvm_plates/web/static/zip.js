// A ZIP writer, because browsers have none. Entries are stored uncompressed, as images are already compressed.
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? 0xedb88320 : 0);
  return value;
});

export async function computeCrc32(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  let crc = ~0;
  for (let index = 0; index < bytes.length; index++) crc = CRC_TABLE[(crc ^ bytes[index]) & 255] ^ (crc >>> 8);
  return ~crc;
}

// These return the little-endian bytes of their arguments.
const encodeUint16 = (...values) => values.flatMap((value) => [value & 255, (value >>> 8) & 255]);
const encodeUint32 = (...values) => values.flatMap((value) => encodeUint16(value, value >>> 16));

const ZIP_VERSION = 20;
const FLAG_UTF8_NAMES = 0x800;
const METHOD_STORED = 0;
const DOS_TIME = 0; // 00:00:00
const DOS_DATE = 0x21; // 1980-01-01

// Each entry is { name, blob, crc }, where `crc` is the blob's CRC-32. The total size must be below 4 GB.
export function createZip(entries) {
  const [blobParts, centralDirectory] = [[], []];
  let offset = 0;
  for (const { name, blob, crc } of entries) {
    const nameBytes = new TextEncoder().encode(name);
    const commonFields = [
      ...encodeUint16(ZIP_VERSION, FLAG_UTF8_NAMES, METHOD_STORED, DOS_TIME, DOS_DATE),
      ...encodeUint32(crc, blob.size, blob.size),
      ...encodeUint16(nameBytes.length, 0),
    ];
    const localHeader = Uint8Array.from([...encodeUint32(0x04034b50), ...commonFields, ...nameBytes]);
    centralDirectory.push(
      ...encodeUint32(0x02014b50),
      ...encodeUint16(ZIP_VERSION),
      ...commonFields,
      ...encodeUint16(0, 0, 0),
      ...encodeUint32(0, offset),
      ...nameBytes,
    );
    blobParts.push(localHeader, blob);
    offset += localHeader.length + blob.size;
  }
  const entryCount = entries.length;
  // The end-of-central-directory record.
  centralDirectory.push(
    ...encodeUint32(0x06054b50),
    ...encodeUint16(0, 0, entryCount, entryCount),
    ...encodeUint32(centralDirectory.length, offset),
    ...encodeUint16(0),
  );
  return new Blob([...blobParts, Uint8Array.from(centralDirectory)], { type: "application/zip" });
}

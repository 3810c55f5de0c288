// Numbers to and from the bits of float16.

export function halfToNumber(bits) {
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return NaN;
  const size = exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14;
  return bits & 0x8000 ? -size : size;
}

export function numberToHalf(number) {
  if (Number.isNaN(number)) return 0x7e00;
  const size = Math.min(Math.abs(number), 65504);
  const exponent = Math.max(Math.floor(Math.log2(size)), -14);
  const bits = ((exponent + 14) << 10) + Math.round(size * 2 ** (10 - exponent));
  return number < 0 ? bits | 0x8000 : bits;
}

// Values as text. The daemon's JSON spells NaN and the infinities as strings, which Number reads.

const ABSENT = "–";
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Characters that control, reorder or hide are spelt out, as the command line does. */
export const plain = (text) =>
  text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (each) => {
    const digits = each.codePointAt(0).toString(16);
    return digits.length > 4 ? `\\U${digits.padStart(8, "0")}` : `\\u${digits.padStart(4, "0")}`;
  });

export const whole = (value) => value.toLocaleString("en");
export const compact = (value) => COMPACT.format(value);
export const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : ABSENT);

/** In at most three digits: 1,000 of a unit is about 1.0 of the next. */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = count < 1 ? 0 : Math.floor(Math.log2(count * 1.0245) / 10);
  const value = count / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${units[power]}`;
}

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return ABSENT;
  if (seconds < 10) return `${seconds.toFixed(1)}s`;
  const [large, small, unit, parts] =
    seconds < 3600
      ? ["m", "s", 1, 60]
      : seconds < 86400
        ? ["h", "m", 60, 60]
        : ["d", "h", 3600, 24];
  const count = Math.floor(seconds / unit);
  if (count < parts) return `${count}${small}`;
  return `${Math.floor(count / parts)}${large} ${String(count % parts).padStart(2, "0")}${small}`;
}

/** In four digits. */
export function score(given) {
  if (given === undefined || given === null) return ABSENT;
  const value = Number(given);
  const size = Math.abs(value);
  return size !== 0 && (size < 1e-3 || size >= 1e4) ? value.toExponential(2) : value.toPrecision(4);
}

export function date(seconds) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  return new Date(1000 * seconds).toLocaleString(undefined, style);
}

// Which way a text runs. Browsers go by its first letter, which is wrong for Hebrew that starts with "iPhone".

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]+/g;
const LEFT_TO_RIGHT = /[A-Za-z\u00c0-\u052f\u0900-\u1fff\u3040-\ud7ff]+/g;

export function direction(text) {
  const start = text.slice(0, 2000), words = (letters) => start.match(letters)?.length ?? 0;
  return words(RIGHT_TO_LEFT) && words(RIGHT_TO_LEFT) >= words(LEFT_TO_RIGHT) ? "rtl" : "ltr";
}

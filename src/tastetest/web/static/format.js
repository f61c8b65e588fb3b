// One trial's time, cost and ending, as text.

export const seconds = (value) => (value == null ? "" : `${value.toFixed(value < 0.1 ? 3 : 2)} s`);

export const dollars = (value) =>
  value == null ? "" : `$${value.toLocaleString("en", value < 1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;

/** A partial cost of 0 says nothing. */
export const price = (value, isPartial) => (isPartial ? (value ? `at least ${dollars(value)}` : "") : dollars(value));

const ENDINGS = new Map([["length", "cut off"], ["refusal", "refused"], ["max_steps", "out of steps"]]);

/** Empty for a reply that ended as it should. */
export const oddEnding = (reason) => (["", "stop", "tool_calls"].includes(reason ?? "") ? "" : ENDINGS.get(reason) ?? reason);

export const joined = (...parts) => parts.filter(Boolean).join(" · ");

// What a tab keeps through a reload, beside its address. A browser may refuse the storage, and then nothing is kept.

export function kept(name) {
  try {
    return JSON.parse(sessionStorage.getItem(name));
  } catch {
    return null;
  }
}

export function keep(name, value) {
  try {
    sessionStorage.setItem(name, JSON.stringify(value));
  } catch {
    // It still holds until the reload.
  }
}

// The browser's storage, which it may have been told to refuse.

/**
 * @template T
 * @param {() => T} access
 */
export function stored(access) {
  try {
    return access();
  } catch {
    return null;
  }
}

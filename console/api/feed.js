// Keeps a document current for as long as somebody is looking at it.

import { Problem } from "./request.js";

/** A feed rests for this many times as long as its last turn took, so a slow node is spared. */
const REST_FACTOR = 3;
const LONGEST_REST_MS = 10_000;

/**
 * Resolves after a time, or when the signal is aborted.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    if (signal.aborted) return resolve();
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal.addEventListener("abort", wake);
  });
}

/** @template T */
export class Feed {
  /** The last that was loaded. It stays after a failure. @type {T | undefined} */
  value;
  /** @type {number | undefined} */
  loadedAt;
  /** Why the last attempt failed, if it did. @type {Problem | undefined} */
  problem;
  /** @type {Set<() => void>} */
  #watchers = new Set();
  #run = new AbortController();
  #periodMs;
  #load;

  /**
   * @param {number} periodMs
   * @param {(signal: AbortSignal) => Promise<T>} load
   */
  constructor(periodMs, load) {
    this.#periodMs = periodMs;
    this.#load = load;
  }

  /**
   * Calls `show` now, and after each attempt until the signal is aborted.
   * @param {AbortSignal} signal
   * @param {() => void} show
   */
  watch(signal, show) {
    if (signal.aborted) return;
    const watcher = () => show();
    this.#watchers.add(watcher);
    signal.addEventListener("abort", () => {
      this.#watchers.delete(watcher);
      if (this.#watchers.size === 0) this.#run.abort();
    });
    if (this.#watchers.size === 1) this.refresh();
    show();
  }

  /** Loads again at once. An answer that was on its way may be from before a change, so it is dropped. */
  refresh() {
    this.#run.abort();
    this.#run = new AbortController();
    if (this.#watchers.size > 0) this.#poll(this.#run.signal);
  }

  /** @param {number} tookMs */
  #restMs(tookMs) {
    // Until there is a sign-in, an attempt sends nothing.
    if (this.problem?.code === "unauthenticated") return 200;
    // Each refusal is audited, and is unlikely to be lifted soon.
    if (this.problem?.code === "forbidden") return LONGEST_REST_MS;
    const spared = this.problem ? 0 : Math.min(tookMs * REST_FACTOR, LONGEST_REST_MS);
    return Math.max(this.#periodMs, spared);
  }

  /** @param {AbortSignal} signal */
  async #poll(signal) {
    while (!signal.aborted) {
      const began = performance.now();
      try {
        const value = await this.#load(signal);
        if (signal.aborted) return;
        this.value = value;
        this.loadedAt = Date.now();
        this.problem = undefined;
      } catch (error) {
        if (signal.aborted) return;
        this.problem = Problem.from(error);
      }
      for (const watcher of [...this.#watchers]) watcher();
      await sleep(this.#restMs(performance.now() - began), signal);
      while (document.hidden && !signal.aborted) await sleep(250, signal);
    }
  }
}

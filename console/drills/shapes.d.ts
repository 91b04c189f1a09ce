// The documents of the drill routes, as far as the console reads them. Within a report, times that
// end in `_ms` count from its start.

export interface Scenario {
  name: string;
  description: string;
  toml: string;
}

export interface Affected {
  count: number;
  names: string[];
}

export interface Plan {
  scenario: string;
  description: string;
  steps: { text: string }[];
  victims: number[];
  partitions_led: Affected;
  partitions_followed: Affected;
  groups: Affected;
  duration_ms: number;
  objectives: { max_write_gap_ms: number; max_recovery_ms: number };
  refusals: string[];
  warnings: string[];
}

export interface Summary {
  id: number;
  scenario: string;
  phase: "baseline" | "fault" | "recovery" | "read_back" | "restore" | "finished";
  verdict: "pass" | "fail" | "inconclusive" | "refused" | "aborted" | null;
  started_at: number;
  elapsed_ms: number;
  victims: number[];
  acknowledged: number;
  lost: number;
  duplicated: number;
  reordered: number;
  unknown: number;
  write_gap_ms: number;
}

export interface Report extends Summary {
  reasons: string[];
  plan: Plan;
  recovery_ms: number | null;
  p99_latency_ms: number;
  checks: { name: string; passed: boolean | null; detail: string }[];
  timeline: { at_ms: number; kind: string; text: string }[];
  latency: { at_ms: number; failed: number; max_ms: number | null }[];
  leaders: { node: number; term: number; from_ms: number; to_ms: number }[];
  faults: { step: number; from_ms: number; to_ms: number | null }[];
}

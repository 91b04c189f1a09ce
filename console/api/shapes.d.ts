// The documents of the HTTP API, as far as the console reads them.

/** A whole number of 64 bits. It is a `bigint` only when a `number` would round it. */
export type Int = number | bigint;

export interface NodeHealth {
  id: number;
  up: boolean;
  state: "active" | "drained" | "leaving" | "removed";
  kafka_address: string;
  http_address: string;
  rack: string | null;
  replicas: number;
  leaders: number;
  problem: string | null;
}

export interface Health {
  healthy: boolean;
  cluster_id: string;
  controller: number | null;
  nodes: NodeHealth[];
  partitions: number;
  leaderless_partitions: number;
  under_replicated_partitions: number;
  moves: number;
  rebalancing: boolean;
  problems: string[];
  warnings: string[];
}

/** Each list has an item for each partition. */
export interface TopicColumns {
  name: string;
  id: string;
  replicas: number;
  leaders: (number | null)[];
  preferred: (number | null)[];
  lagging: number[];
  start_offsets?: (Int | null)[];
  end_offsets?: (Int | null)[];
  size_bytes?: (Int | null)[];
}

export interface PartitionTable {
  node: number;
  at: number;
  topics: TopicColumns[];
}

export interface PartitionInfo {
  partition: number;
  leader: number | null;
  term: Int;
  replicas: number[];
  in_sync: number[];
  offline: number[];
}

export interface TopicDescription {
  name: string;
  id: string;
  replicas: number;
  partitions: PartitionInfo[];
  warning?: string;
}

export interface Setting {
  name: string;
  value: string;
  source: "topic" | "queue" | "cluster" | "built_in";
  help: string;
}

export interface Fields {
  key?: string | null;
  key_base64?: string;
  value?: string | null;
  value_base64?: string;
}

export interface StoredRecord extends Fields {
  partition: number;
  offset: Int;
  timestamp: Int;
  headers: Fields[];
}

export interface RecordPage {
  records: StoredRecord[];
  cursor: string;
  caught_up: boolean;
}

export interface BatchWritten {
  ranges: { partition: number; offset: Int }[];
}

export interface Group<Members = number, Partitions = number> {
  name: string;
  protocol: string;
  state: string;
  generation: number;
  coordinator: number | null;
  lag: Int | null;
  members: Members;
  partitions: Partitions;
}

export interface Member {
  id: string;
  instance_id: string | null;
  client_id: string;
  host: string;
}

export interface Progress {
  topic: string;
  partition: number;
  committed_offset: Int | null;
  committed_at: Int | null;
  end_offset: Int | null;
  lag: Int | null;
  member: string | null;
}

export type GroupDescription = Group<Member[], Progress[]>;

export interface Move {
  topic: string;
  partition: number;
  from: Int | null;
  to: Int;
}

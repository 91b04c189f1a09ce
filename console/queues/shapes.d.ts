// The documents of the queue routes, as far as the console reads them.

import type { Int } from "../api/shapes.js";

export interface Figures {
  depth: Int | null;
  oldest_age_ms: number | null;
  ready: Int;
  in_flight: Int;
  retrying: Int;
  delayed: Int;
  acknowledged: Int;
  retries: Int;
  dead_letters: Int;
}

export interface Queue extends Figures {
  name: string;
  topics: string[];
  dead_letter_topic: string;
  redriven: Int;
  problem: string | null;
}

export interface QueuePartition extends Figures {
  topic: string;
  partition: number;
}

export interface QueueDescription extends Queue {
  partitions: QueuePartition[];
}

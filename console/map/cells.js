// Where each partition's cell belongs on the map.

/** @import { PartitionTable } from "../api/shapes.js" */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */
/**
 * @typedef {object} Cell
 * @property {string} topic
 * @property {number} partition
 * @property {number | null} leader
 * @property {number} home The node that leads it when all is well. This gives it its colour.
 * @property {number} node The node that it is drawn in: its leader, or else its last.
 * @property {number} fullness The share of its replicas that are in sync.
 * @property {number} x
 * @property {number} y
 * @property {number} fromX
 * @property {number} fromY
 * @property {number} leftAt When it set out from `fromX` and `fromY`.
 * @property {boolean} hops Whether that was in another node.
 */

const WIDEST_PITCH = 34;
const FLIGHT_MS = 900;
/** Cells that change nodes set out over this long, so that they are seen as a stream. */
const STAGGER_MS = 500;

/**
 * The widest spacing at which `count` cells fit in a box.
 * @param {number} count
 * @param {Box} box
 */
function pitchFor(count, { width, height }) {
  let pitch = WIDEST_PITCH;
  while (Math.floor(width / pitch) * Math.floor(height / pitch) < count && pitch > 0.1) {
    pitch = pitch > 2 ? pitch - 1 : pitch * 0.9;
  }
  return pitch;
}

/**
 * Where a cell is at a moment of its flight.
 * @param {Cell} cell
 * @param {number} now
 */
export function position({ x, y, fromX, fromY, leftAt, hops }, now) {
  const done = Math.max(0, Math.min(1, (now - leftAt) / FLIGHT_MS));
  if (done === 1) return { x, y };
  const eased = done * done * (3 - 2 * done);
  const lift = hops ? 36 * Math.sin(Math.PI * done) : 0;
  return { x: fromX + (x - fromX) * eased, y: fromY + (y - fromY) * eased - lift };
}

export class Cells {
  /** In order of topic and partition. @type {Cell[]} */
  all = [];
  pitch = WIDEST_PITCH;
  /** When the last cell will have landed. */
  stillAt = 0;
  /** @type {Map<string, Cell[]>} */
  #byTopic = new Map();

  /**
   * Takes in the leaders, and says whether any cell has changed.
   * @param {PartitionTable} table
   */
  update({ topics }) {
    const [before, count] = [this.#byTopic, this.all.length];
    let hasChanged = false;
    this.#byTopic = new Map();
    this.all = topics.flatMap(({ name, id, replicas, leaders, preferred, lagging }) => {
      const old = before.get(id) ?? [];
      const cells = leaders.map((leader, partition) => {
        const was = old[partition];
        const home = preferred[partition] ?? leader ?? 0;
        const fullness = Math.max(0.2, 1 - lagging[partition] / replicas);
        if (was && was.leader === leader && was.home === home && was.fullness === fullness) {
          return was;
        }
        hasChanged = true;
        const node = leader ?? was?.node ?? home;
        const place = was ?? { x: NaN, y: NaN, fromX: 0, fromY: 0, leftAt: -Infinity };
        const hops = was !== undefined && was.node !== node;
        return { ...place, topic: name, partition, leader, home, node, fullness, hops };
      });
      this.#byTopic.set(id, cells);
      return cells;
    });
    return hasChanged || this.all.length !== count;
  }

  /**
   * Gives each cell its place. A node's own come first, so they stay put when guests arrive.
   * @param {Map<number, Box>} bays By node.
   * @param {number | undefined} now Without it, cells are there at once.
   */
  arrange(bays, now) {
    const byNode = Map.groupBy(this.all, (cell) => cell.node);
    // There is room for a failover, or every cell would shrink during one.
    const afterLoss = Math.ceil(this.all.length / Math.max(1, bays.size - 1));
    const most = Math.max(afterLoss, ...Array.from(byNode.values(), (cells) => cells.length));
    const [anyBay] = bays.values();
    if (anyBay) this.pitch = pitchFor(most, anyBay);
    for (const [node, cells] of byNode) {
      const bay = bays.get(node) ?? { x: NaN, y: NaN, width: 0, height: 0 };
      const columns = Math.max(1, Math.floor(bay.width / this.pitch));
      cells.sort((a, b) => Number(a.home !== node) - Number(b.home !== node));
      cells.forEach((cell, place) => {
        const x = bay.x + (place % columns) * this.pitch;
        const y = bay.y + Math.floor(place / columns) * this.pitch;
        if (x === cell.x && y === cell.y) return;
        if (now !== undefined && !Number.isNaN(cell.x)) {
          ({ x: cell.fromX, y: cell.fromY } = position(cell, now));
          cell.leftAt = now + (cell.hops ? Math.random() * STAGGER_MS : 0);
          this.stillAt = now + STAGGER_MS + FLIGHT_MS;
        }
        [cell.x, cell.y] = [x, y];
      });
    }
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  at(x, y) {
    const { pitch } = this;
    return this.all.find((it) => x >= it.x && x < it.x + pitch && y >= it.y && y < it.y + pitch);
  }
}

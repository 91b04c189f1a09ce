// The form that plans a drill, and runs it once the plan has been seen.

import { request } from "../api/request.js";
import { traffic } from "../cluster/traffic.js";
import { fill, h } from "../ui/dom.js";
import { capital, count, duration, sentence } from "../ui/format.js";
import { ask, field, input, numberIn, textarea } from "../ui/forms.js";
import { href, notice } from "../ui/parts.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Affected, Plan, Scenario } from "./shapes.js" */

/** @param {Affected} affected */
function examples({ count: total, names }) {
  const shown = names.slice(0, 3);
  if (total === 0) return "None";
  return (
    shown.join(", ") + (total > shown.length ? ` and ${count(total - shown.length)} more` : "")
  );
}

/** @param {Plan} plan */
function describe(plan) {
  const refusals = plan.refusals.map((why) => notice("bad", sentence(why)));
  if (plan.steps.length === 0) return refusals;
  const { max_write_gap_ms: gap, max_recovery_ms: recovery } = plan.objectives;
  const facts = {
    Steps: plan.steps.map(({ text }) => h("div", {}, capital(text))),
    "Leaders affected": examples(plan.partitions_led),
    "Followers affected": examples(plan.partitions_followed),
    "Groups affected": examples(plan.groups),
    Passes: `If nothing is lost, writes resume in ${duration(gap)}, and health in ${duration(recovery)}`,
    Takes: `About ${duration(plan.duration_ms)}`,
  };
  const rows = Object.entries(facts).map(([name, fact]) => [h("dt", {}, name), h("dd", {}, fact)]);
  const warnings = plan.warnings.map(sentence);
  const own = traffic.value?.node;
  if (own !== undefined && plan.victims.includes(own)) {
    warnings.push(`Node ${own} serves this page, which may pause until the node is back.`);
  }
  const caution = warnings.length > 0 && notice("warn", warnings.join(" "));
  return [h("dl.plan", {}, rows), refusals.length > 0 ? refusals : caution];
}

/**
 * @param {string} title
 * @param {Child} top
 * @param {() => {scenario?: string, toml?: string}} scenario
 */
function planForm(title, top, scenario) {
  const topic = input({ placeholder: "The drill’s own" });
  const partition = input({ type: "number", min: 0, placeholder: "0" });
  const shown = h("div.stack", { role: "status" });
  /** The plan in view, if it can run. @type {Plan | undefined} */
  let agreed;
  /** @param {Plan | undefined} plan */
  const show = (plan) => {
    agreed = plan?.refusals.length === 0 ? plan : undefined;
    fill(shown, plan && describe(plan));
    fill(confirm, agreed ? "Run the drill" : "Plan");
    confirm.className = agreed ? "danger" : "primary";
  };
  const asked = () => ({
    ...scenario(),
    topic: topic.value.trim() || undefined,
    partition: numberIn(partition),
  });
  const aim = field("Aim at a topic", topic, "It chooses the victims, and is never written to.");
  const { box, confirm } = ask({
    title,
    action: "Plan",
    body: [top, h("div.fields", {}, aim, field("Partition", partition)), shown],
    async submit() {
      const body = asked();
      if (!agreed) {
        const plan = await request("POST", "v1/drills/plan", { body });
        // The fields may have changed while the node worked this out.
        if (JSON.stringify(body) === JSON.stringify(asked())) show(plan);
        return "stay";
      }
      try {
        const { id } = await request("POST", "v1/drills", {
          body: { ...body, victims: agreed.victims },
        });
        location.hash = href("drills", String(id));
      } catch (error) {
        show(undefined);
        throw error;
      }
    },
  });
  box.addEventListener("input", () => show(undefined));
}

/** @param {Scenario} scenario */
export const planDrill = ({ name, description }) =>
  planForm(name, h("p", {}, description), () => ({ scenario: name }));

/** @param {string} example */
export function planOwnDrill(example) {
  const toml = textarea({ rows: 10, required: true });
  toml.value = example;
  planForm("A drill of your own", field("Scenario, in TOML", toml), () => ({ toml: toml.value }));
}

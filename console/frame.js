// What surrounds every page: the menu, the theme, and news that the node is lost.

import { account } from "./account.js";
import { health, verdict } from "./cluster/health.js";
import { traffic } from "./cluster/traffic.js";
import { h, patch } from "./ui/dom.js";
import { capital, clock } from "./ui/format.js";
import { icon } from "./ui/icons.js";
import { badge, button, href, notice } from "./ui/parts.js";
import { stored } from "./ui/storage.js";

/** @import { IconName } from "./ui/icons.js" */

const THEMES = ["system", "light", "dark"];

function themeButton() {
  const label = h("span");
  /** @param {string} theme */
  const use = (theme) => {
    document.documentElement.dataset.theme = theme;
    patch(label, `${capital(theme)} theme`);
  };
  const saved = stored(() => localStorage.getItem("theme"));
  use(THEMES.find((theme) => theme === saved) ?? THEMES[0]);
  const next = () => {
    const place = THEMES.indexOf(document.documentElement.dataset.theme ?? "");
    const theme = THEMES[(place + 1) % THEMES.length];
    use(theme);
    stored(() => localStorage.setItem("theme", theme));
  };
  return button([icon("theme"), label], next, "item");
}

/** @param {number | undefined} heardAt */
function lostNotice(heardAt) {
  const own = traffic.value?.node;
  const others = (health.value?.nodes ?? []).filter(({ id }) => id !== own).slice(0, 5);
  const links = others.map(({ id, http_address }, place) => [
    place === 0 ? " Or carry on at " : ", ",
    h("a", { href: `${location.protocol}//${http_address}/${location.hash}` }, `node ${id}`),
  ]);
  return notice(
    "bad",
    h("strong", {}, `${own === undefined ? "The node" : `Node ${own}`} is not answering.`),
    heardAt && ` This page is as of ${clock(heardAt)}, and`,
    heardAt ? " will catch up when the node is back." : " The console keeps trying.",
    links,
    links.length > 0 && ".",
  );
}

/**
 * Fills the body, and returns the place for pages.
 * @param {IconName[]} sections
 */
export function frame(sections) {
  const forever = new AbortController().signal;
  const main = h("main");
  const [status, lost] = [h("div.status"), h("div.lost", { role: "alert" })];
  const items = sections.map((name) =>
    h("a.item", { href: href(name) }, icon(name), h("span", {}, capital(name))),
  );
  const mark = h("img", { src: "console/mark.svg", alt: "" });
  const api = h("a.item", { href: "openapi.json" }, icon("code"), h("span", {}, "OpenAPI"));
  document.body.append(
    button("Skip to the page", () => main.querySelector("h1")?.focus(), "skip"),
    h(
      "aside",
      {},
      h("a.brand", { href: href() }, mark, "Plait"),
      h("nav", { "aria-label": "Sections" }, items),
      h("div.foot", {}, api, themeButton(), account(forever), status),
    ),
    h("div.sheet", {}, lost, main),
    h("div.toasts", { role: "status" }),
  );

  const show = () => {
    const node = traffic.value?.node;
    patch(status, badge(...verdict()), node !== undefined && h("span", {}, `via node ${node}`));
    patch(lost, health.problem?.code === "unreachable" && lostNotice(health.loadedAt));
  };
  health.watch(forever, show);
  // Watched from every page, so that a plot already has a past when it is opened.
  traffic.watch(forever, show);

  return {
    main,
    /** @param {string} current */
    mark(current) {
      items.forEach((item, place) => {
        item.ariaCurrent = sections[place] === current ? "page" : null;
      });
    },
  };
}

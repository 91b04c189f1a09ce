// Signing in and out, on a cluster that has users.

import { sleep } from "./api/feed.js";
import { Problem, request } from "./api/request.js";
import { session } from "./api/session.js";
import { h } from "./ui/dom.js";
import { ask, field, input } from "./ui/forms.js";
import { icon } from "./ui/icons.js";
import { button } from "./ui/parts.js";

/** Whose pages these are. Null without authentication. @type {string | null | undefined} */
let user;

/** @param {string} text */
const base64 = (text) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));

/**
 * The page stays behind the form, so that what was being typed outlasts a session that expires.
 * @param {string} why
 */
function signIn(why) {
  const name = input({ required: true, autocomplete: "username", value: user ?? "" });
  const password = input({ required: true, type: "password", autocomplete: "current-password" });
  const { box } = ask({
    title: "Sign in to Plait",
    action: "Sign in",
    isRequired: true,
    body: [user && h("p.dim", {}, why), field("User", name), field("Password", password)],
    async submit() {
      const credentials = `Basic ${base64(`${name.value.trim()}:${password.value}`)}`;
      const granted = await request("POST", "v1/login", { credentials }).catch((error) => {
        const { code, message, hint } = Problem.from(error);
        throw new Problem(
          message,
          code === "unauthenticated" ? "An admin can set a new password." : hint,
        );
      });
      session.begin(granted.token);
      if (!user || user === granted.user) return;
      // Nothing that was loaded for one user is shown to another.
      location.reload();
      return "stay";
    },
  });
  box.prepend(h("img", { src: "console/mark.svg", alt: "" }));
}

async function signOut() {
  const problem = await request("POST", "v1/logout").then(() => undefined, Problem.from);
  if (session.hasEnded) return;
  session.forget();
  if (!problem) return location.reload();
  signIn(`You are signed out here, but the token may last until it expires: ${problem.message}.`);
}

/**
 * @param {HTMLElement} place
 * @param {AbortSignal} signal
 */
async function identify(place, signal) {
  while (user === undefined && !signal.aborted) {
    const identity = await request("GET", "v1/whoami").catch(() => sleep(500, signal));
    user = identity?.user;
  }
  if (!user) return;
  // One who came with a certificate has no token to give up.
  const label = [icon("user"), h("span", {}, session.token ? `Sign out ${user}` : user)];
  place.append(session.token ? button(label, signOut, "item") : h("div.item", {}, label));
}

/**
 * The menu's line for the user, if there is one.
 * @param {AbortSignal} signal
 */
export function account(signal) {
  const place = h("div.account");
  session.addEventListener("ended", () => signIn("Your session has ended."));
  identify(place, signal);
  return place;
}

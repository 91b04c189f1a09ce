// The token that requests are sent with. It is kept for this tab alone, and never in a cookie.

import { stored } from "../ui/storage.js";

/** Dispatches `ended` when the node asks for a sign-in. */
class Session extends EventTarget {
  token = stored(() => sessionStorage.getItem("token"));
  /** Nothing is sent meanwhile, since each refusal is a line of the audit log. */
  hasEnded = false;

  /** @param {string} token */
  begin(token) {
    [this.token, this.hasEnded] = [token, false];
    stored(() => sessionStorage.setItem("token", token));
  }

  forget() {
    [this.token, this.hasEnded] = [null, true];
    stored(() => sessionStorage.removeItem("token"));
  }

  /** @param {string | null} token That which was refused. It may have been replaced already. */
  refused(token) {
    if (this.hasEnded || token !== this.token) return;
    this.forget();
    this.dispatchEvent(new Event("ended"));
  }
}

export const session = new Session();

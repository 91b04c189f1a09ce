//! TLS, users, rules and quotas. `rules` says what each API and route takes, and `walk` checks it.

mod limits;
mod queues;
mod rig;
mod rules;
mod tls;
mod users;
mod walk;

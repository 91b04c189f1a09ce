//! Tests that run real `plait` processes. They share one binary, so that it is linked once.

mod addresses;
mod admin;
mod cli;
mod cli_comforts;
mod console;
mod crossing;
mod drills;
mod examples;
mod formats;
mod founding;
mod group_room;
pub mod harness;
mod http_api;
mod http_group_offsets;
mod http_groups;
mod http_limits;
mod http_reads;
mod http_refusals;
mod http_writes;
mod kafka;
mod kafka_groups;
mod metrics;
mod queues;
mod retention;
mod security;
mod transactions;

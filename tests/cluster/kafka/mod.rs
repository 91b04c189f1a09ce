//! The Kafka protocol, through librdkafka (`stock`) and request by request (`wire`).

mod admin;
mod bad_input;
mod clients;
mod failover;
mod groups;
mod overload;
mod parity;
mod requests;
pub mod stock;
pub mod wire;

//! kafka
pub async fn serve(
    _l: std::net::TcpListener,
    _b: crate::broker::Broker,
    _r: Vec<tokio::runtime::Handle>,
) {
}

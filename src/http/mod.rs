//! http
pub async fn serve(
    _l: std::net::TcpListener,
    _b: std::sync::Arc<std::sync::OnceLock<crate::broker::Broker>>,
    s: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    s.await;
    Ok(())
}

//! The other end is rustls's own record layer.

use std::future::poll_fn;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rand::prelude::*;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, SupportedCipherSuite};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;
use crate::tls::{Authority, Flushing, handshake, provider};

type Ours = Session<DuplexStream>;

/// Each version with each cipher.
fn suites() -> Vec<SupportedCipherSuite> {
    let mut suites = provider().cipher_suites.clone();
    suites.retain(|suite| suite.usable_for_signature_algorithm(rustls::SignatureAlgorithm::ECDSA));
    assert_eq!(suites.len(), 6);
    suites
}

fn tls13() -> SupportedCipherSuite {
    rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256
}

fn tls12() -> SupportedCipherSuite {
    rustls::crypto::aws_lc_rs::cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
}

fn name() -> ServerName<'static> {
    "node".try_into().unwrap()
}

fn configs(suite: SupportedCipherSuite) -> (ServerConfig, ClientConfig) {
    let ca = Authority::create("test").unwrap();
    let own = (Authority::open(&ca).unwrap()).issue_to_node("node", vec!["node".into()]);
    let own = own.unwrap();
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate(&ca.certificate)).unwrap();
    let provider = Arc::new(CryptoProvider {
        cipher_suites: vec![suite],
        ..CryptoProvider::clone(&provider())
    });
    let mut server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[suite.version()])
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate(&own.certificate)], key)
        .unwrap();
    let mut client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[suite.version()])
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    server.send_tls13_tickets = 0;
    server.enable_secret_extraction = true;
    client.enable_secret_extraction = true;
    (server, client)
}

async fn accept(config: ServerConfig, mut socket: DuplexStream) -> io::Result<Ours> {
    let agreement = handshake::accept(config.into(), &mut socket).await?;
    Ok(Session::new(socket, agreement))
}

async fn connect(config: ClientConfig, mut socket: DuplexStream) -> io::Result<Ours> {
    let agreement = handshake::connect(config.into(), name(), &mut socket).await?;
    Ok(Session::new(socket, agreement))
}

async fn pair(suite: SupportedCipherSuite, pipe_bytes: usize) -> (Ours, TlsStream<DuplexStream>) {
    let ((server, client), (here, there)) = (configs(suite), duplex(pipe_bytes));
    let theirs = TlsConnector::from(Arc::new(client)).connect(name(), there);
    tokio::try_join!(accept(server, here), theirs).unwrap()
}

/// For a test that seals the other end's records itself.
async fn own_pair(suite: SupportedCipherSuite) -> (Ours, Ours) {
    let ((server, client), (here, there)) = (configs(suite), duplex(1 << 20));
    tokio::try_join!(accept(server, here), connect(client, there)).unwrap()
}

fn record(sender: &mut Ours, kind: ContentType, text: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    sender.outward.cipher.seal(kind, text, &mut out).unwrap();
    out
}

/// What is read before the end, and the error that ends it, which must then last.
async fn hear(mut reader: Ours, mut sender: Ours, wire: &[u8]) -> (Vec<u8>, String) {
    sender.socket.write_all(wire).await.unwrap();
    drop(sender);
    let mut heard = Vec::new();
    let Err(error) = reader.read_to_end(&mut heard).await else {
        return (heard, String::new());
    };
    assert!(reader.read(&mut [0]).await.is_err());
    (heard, error.to_string())
}

/// Writes and reads in pieces of every awkward size, and ends with a goodbye.
async fn pass(from: &mut (impl AsyncWrite + Unpin), to: &mut (impl AsyncRead + Unpin), seed: u64) {
    const SIZES: [usize; 9] = [1, 5, 100, 4095, 4096, 16_383, 16_384, 16_385, 300_000];
    let mut rng = StdRng::seed_from_u64(seed);
    let mut sent = vec![0; 700_000];
    rng.fill(&mut sent[..600_000]);
    let mut other = rng.clone();
    let write = async {
        let mut rest = &sent[..];
        while !rest.is_empty() {
            let mut uncut = rest;
            let slices = Vec::from_iter((0..rng.random_range(1..12)).map(|_| {
                let size = SIZES[rng.random_range(0..9).min(rng.random_range(0..9))];
                IoSlice::new(uncut.split_off(..size.min(uncut.len())).unwrap())
            }));
            rest = &rest[from.write_vectored(&slices).await.unwrap()..];
        }
        from.shutdown().await.unwrap();
    };
    let read = async {
        let mut heard = Vec::new();
        loop {
            let mut room = vec![0; *SIZES.choose(&mut other).unwrap()];
            match to.read(&mut room).await.unwrap() {
                0 => return heard,
                count => heard.extend_from_slice(&room[..count]),
            }
        }
    };
    assert!(tokio::join!(write, read).1 == sent, "seed {seed}");
}

#[tokio::test]
async fn every_cipher_carries_bytes_both_ways_however_they_are_cut() {
    for (seed, suite) in (0..).zip(suites().repeat(3)) {
        let (mut ours, mut theirs) = pair(suite, [333, 20_000, 1 << 20][seed as usize / 6]).await;
        ours.is_trusted = seed % 4 > 0;
        pass(&mut theirs, &mut ours, seed).await;
        pass(&mut ours, &mut theirs, seed).await;
    }
}

#[tokio::test]
async fn a_node_dials_and_loses_nothing_that_came_with_the_handshakes_end() {
    let ((server, client), (here, there)) = (configs(tls13()), duplex(1 << 20));
    let theirs = TlsAcceptor::from(Arc::new(server)).accept(there);
    let (mut ours, mut theirs) = tokio::try_join!(connect(client, here), theirs).unwrap();
    assert_eq!(ours.certificates.as_ref().map(Vec::len), Some(1));
    pass(&mut ours, &mut theirs, 0).await;
    pass(&mut theirs, &mut ours, 1).await;

    let ((server, client), (here, there)) = (configs(tls13()), duplex(1 << 20));
    let hasty = async {
        let mut client = connect(client, there).await?;
        client.write_all(b"at once").await
    };
    let (mut ours, ()) = tokio::try_join!(accept(server, here), hasty).unwrap();
    assert!(!ours.inward.read.is_empty());
    let mut heard = String::new();
    ours.read_to_string(&mut heard).await.unwrap();
    assert_eq!(heard, "at once");
}

#[tokio::test]
async fn a_key_is_replaced_when_it_is_worn_or_the_other_end_asks() {
    let (mut ours, mut theirs) = pair(tls13(), 1 << 20).await;
    ours.write_all(b"a").await.unwrap();
    ours.write_all(b"b").await.unwrap();
    theirs.get_mut().1.refresh_traffic_keys().unwrap();
    pass(&mut theirs, &mut ours, 0).await;
    ours.write_all(b"c").await.unwrap();
    assert_eq!(ours.outward.cipher.records(), 1);
    let mut heard = [0; 3];
    theirs.read_exact(&mut heard).await.unwrap();
    assert_eq!(&heard, b"abc");

    ours.outward.most_records = 7;
    pass(&mut ours, &mut theirs, 1).await;
    assert!(ours.outward.cipher.records() <= 7);
}

#[tokio::test]
async fn a_worn_key_ends_a_connection_that_cannot_replace_it() {
    let (mut ours, _theirs) = pair(tls12(), 1 << 20).await;
    ours.outward.most_records = 3;
    ours.write_all(b"last").await.unwrap();
    let refusal = ours.write_all(b"more").await.unwrap_err();
    assert!(refusal.to_string().contains("connect again"));
}

#[tokio::test]
async fn nothing_is_read_from_or_after_a_record_that_was_changed_repeated_or_dropped() {
    for suite in suites() {
        // No record is longer than 35 bytes.
        for fault in 0..37 {
            let (ours, mut sender) = own_pair(suite).await;
            let [first, mut second, third] = [b"first ", b"second", b"third "]
                .map(|text| record(&mut sender, ContentType::ApplicationData, text));
            match fault {
                35 => second = first.clone(),
                36 => second.clear(),
                at if at < second.len() => second[at] ^= 1,
                _ => continue,
            }
            let wire = [first, second, third, vec![0; 300]].concat();
            let (heard, error) = hear(ours, sender, &wire).await;
            assert_eq!(heard, b"first ", "{suite:?}, fault {fault}");
            assert!(error.contains("TLS record"), "{suite:?}, fault {fault}");
        }
    }
}

#[tokio::test]
async fn records_without_data_are_heeded_or_refused() {
    use ContentType::{Alert, ApplicationData, ChangeCipherSpec, Handshake, Unknown};
    let padded = [&b"hi "[..], &[ApplicationData.into(), 0, 0]].concat();
    let cases: [(_, &[u8], _, &str, _); 13] = [
        (ApplicationData, &[], 32, "end", ""),
        (ApplicationData, &[], 33, "", "no data"),
        (Unknown(0), &padded, 2, "hi hi end", ""),
        (Unknown(0), &[0; 9], 1, "", "no known kind"),
        (ApplicationData, &[1; 16_385], 1, "", "16407 bytes"),
        (Alert, &CLOSE_NOTIFY, 1, "", ""),
        (Alert, &[1, 90], 1, "end", ""),
        (Alert, &[2, 90], 1, "", "UserCanceled"),
        (Alert, &[1, 100], 1, "", "NoRenegotiation"),
        (Alert, &[2, 80], 1, "", "InternalError"),
        (Alert, &[1], 1, "", "no place"),
        (Handshake, &[24, 0, 0, 1, 2], 1, "", "no place"),
        (ChangeCipherSpec, &[1], 1, "", "no place"),
    ];
    let older: [(_, &[u8], _, &str, _); 4] = [
        (Alert, &[1, 100], 32, "end", ""),
        (Alert, &[1, 100], 33, "", "no data"),
        (Alert, &[2, 100], 1, "", "NoRenegotiation"),
        (Handshake, &KEY_UPDATE, 1, "", "no place"),
    ];
    let cases = cases.map(|case| (tls13(), case)).into_iter();
    for (suite, case) in cases.chain(older.map(|case| (tls12(), case))) {
        let (kind, text, times, expected, cause) = case;
        let (ours, mut sender) = own_pair(suite).await;
        let mut wire = Vec::from_iter((0..times).flat_map(|_| record(&mut sender, kind, text)));
        wire.extend(record(&mut sender, ApplicationData, b"end"));
        let (heard, error) = hear(ours, sender, &wire).await;
        assert_eq!(heard, expected.as_bytes(), "{kind:?}: {error}");
        assert!(
            error.contains(cause) && error.is_empty() == cause.is_empty(),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_session_that_is_not_being_read_holds_little_and_an_idle_one_nothing() {
    let (mut ours, mut sender) = own_pair(tls13()).await;
    ours.is_trusted = true;
    sender.write_all(&[7; 900_000]).await.unwrap();
    let mut left_bytes = 900_000;
    for size in [10, 500_000, 4096, 70_000].into_iter().cycle() {
        left_bytes -= ours.read(&mut vec![0; size]).await.unwrap();
        assert!(ours.inward.read.capacity() <= 4 * MAX_TEXT_BYTES);
        if left_bytes == 0 {
            break;
        }
    }
    assert!(ours.read(&mut [0; 9]).now_or_never().is_none());
    assert_eq!(ours.inward.read.capacity(), 0);
}

#[tokio::test]
async fn a_failed_handshake_ends_at_once_and_tells_the_other_end_why() {
    let ((server, _), (_, stranger)) = (configs(tls13()), configs(tls13()));
    let (here, there) = duplex(1 << 20);
    let (ours, theirs) = tokio::join!(accept(server.clone(), here), connect(stranger, there));
    assert!(theirs.err().unwrap().to_string().contains("UnknownIssuer"));
    assert!(ours.err().unwrap().to_string().contains("UnknownCA"));

    let endless = [&[22, 3, 3, 64, 0, 1, 0, 255, 0][..], &[0; 20_000]].concat();
    for (sent, cause) in [
        (&b"GET / HTTP/1.1"[..], "corrupt"),
        (&endless, "over 16384"),
    ] {
        let (here, mut there) = duplex(1 << 20);
        there.write_all(sent).await.unwrap();
        let refusal = accept(server.clone(), here).await.err().unwrap();
        assert_eq!(refusal.kind(), io::ErrorKind::InvalidData);
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_refused_record_ends_both_directions_and_its_sender_is_told_why() {
    for suite in [tls12(), tls13()] {
        for (length, cause) in [(30, "BadRecordMac"), (17_000, "RecordOverflow")] {
            let (mut ours, mut theirs) = pair(suite, 1 << 20).await;
            let wire = [&[23, 3, 3][..], &u16::to_be_bytes(length), &[0; 30]].concat();
            theirs.get_mut().0.write_all(&wire).await.unwrap();
            assert!(ours.read(&mut [0]).await.is_err());
            assert!(ours.write_all(b"more").await.is_err());
            let told = theirs.read(&mut [0]).await.unwrap_err();
            assert!(told.to_string().contains(cause), "{told}");
        }
    }
}

#[tokio::test]
async fn nothing_is_sent_after_a_fatal_alert_has_come() {
    let (mut ours, mut sender) = own_pair(tls13()).await;
    let alert = record(&mut sender, ContentType::Alert, &[FATAL, 80]);
    sender.socket.write_all(&alert).await.unwrap();
    assert!(ours.read(&mut [0]).await.is_err());
    assert!(ours.write_all(b"more").await.is_err());
    ours.shutdown().await.unwrap();
    assert_eq!(sender.socket.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_writer_that_is_waiting_when_a_record_is_refused_is_still_woken() {
    let (ours, mut theirs) = pair(tls13(), 20_000).await;
    let (mut reader, mut writer) = tokio::io::split(ours);
    writer.write_all(&[7; 100_000]).await.unwrap();
    let waiting = tokio::spawn(async move { writer.flush().await });
    tokio::task::yield_now().await;
    let too_short = [23, 3, 3, 0, 0];
    theirs.get_mut().0.write_all(&too_short).await.unwrap();
    assert!(reader.read(&mut [0]).await.is_err());

    let mut heard = Vec::new();
    let told = tokio::time::timeout(Duration::from_secs(30), theirs.read_to_end(&mut heard));
    let told = told.await.unwrap().unwrap_err();
    assert!(told.to_string().contains("BadRecordMac"), "{told}");
    waiting.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_hello_may_come_in_small_records_and_be_asked_for_again() {
    let ((server, mut client), (here, there)) = (configs(tls13()), duplex(1 << 20));
    let provider = Arc::new(CryptoProvider {
        kx_groups: vec![rustls::crypto::aws_lc_rs::kx_group::SECP256R1],
        ..CryptoProvider::clone(&provider())
    });
    let mut choosy = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(server.cert_resolver);
    choosy.enable_secret_extraction = true;
    client.max_fragment_size = Some(32);
    let theirs = TlsConnector::from(Arc::new(client)).connect(name(), there);
    let (mut ours, mut theirs) = tokio::try_join!(accept(choosy, here), theirs).unwrap();
    let retried = rustls::HandshakeKind::FullWithHelloRetryRequest;
    assert_eq!(theirs.get_ref().1.handshake_kind(), Some(retried));
    theirs.write_all(b"hello").await.unwrap();
    let mut heard = [0; 5];
    ours.read_exact(&mut heard).await.unwrap();
    assert_eq!(&heard, b"hello");
}

/// A client with a ticket for early data, from another server that had our name before.
async fn early_client() -> (ServerConfig, ClientConnection) {
    let ((mut server, mut client), (here, there)) = (configs(tls13()), duplex(1 << 20));
    let mut former = server.clone();
    (former.send_tls13_tickets, former.max_early_data_size) = (1, 16 << 10);
    server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    client.enable_early_data = true;
    let client = Arc::new(client);
    let accepting = TlsAcceptor::from(Arc::new(former)).accept(here);
    let connecting = TlsConnector::from(client.clone()).connect(name(), there);
    let (mut former, mut visitor) = tokio::try_join!(accepting, connecting).unwrap();
    former.shutdown().await.unwrap();
    assert_eq!(visitor.read(&mut [0]).await.unwrap(), 0);
    (server, ClientConnection::new(client, name()).unwrap())
}

async fn send_flight(client: &mut ClientConnection, socket: &mut DuplexStream) {
    let mut flight = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut flight).unwrap();
    }
    socket.write_all(&flight).await.unwrap();
}

#[tokio::test]
async fn early_data_is_skipped_and_never_read() {
    let ((server, mut client), (here, mut there)) = (early_client().await, duplex(1 << 20));
    client.early_data().unwrap().write_all(&[7; 7000]).unwrap();
    client.writer().write_all(b"later").unwrap();
    let theirs = async {
        send_flight(&mut client, &mut there).await;
        while client.is_handshaking() {
            let mut room = [0; 1000];
            let count = there.read(&mut room).await.unwrap();
            assert!(client.read_tls(&mut &room[..count]).unwrap() > 0);
            client.process_new_packets().unwrap();
        }
        send_flight(&mut client, &mut there).await;
        there.shutdown().await
    };
    let (mut ours, ()) = tokio::try_join!(accept(server, here), theirs).unwrap();
    let mut heard = String::new();
    ours.read_to_string(&mut heard).await.unwrap();
    assert_eq!(heard, "later");
}

#[tokio::test]
async fn a_handshake_of_very_many_records_is_refused() {
    let ((server, mut client), (here, mut there)) = (early_client().await, duplex(1 << 20));
    send_flight(&mut client, &mut there).await;
    let empty_records = [23, 3, 3, 0, 0].repeat(3300);
    there.write_all(&empty_records).await.unwrap();
    let refusal = accept(server, here).await.err().unwrap();
    assert!(refusal.to_string().contains("256 records"), "{refusal}");
}

#[tokio::test]
async fn a_flushing_write_ends_only_when_the_socket_has_it_all() {
    let (mut ours, mut theirs) = pair(tls13(), 4096).await;
    let (text, mut flushing) = (vec![7; 20_000], Flushing::default());
    let slices = [IoSlice::new(&text)];
    let mut write = poll_fn(|context| flushing.poll_write(Pin::new(&mut ours), context, &slices));
    assert!((&mut write).now_or_never().is_none());
    let mut heard = vec![0; text.len()];
    let (written, _) = tokio::try_join!(write, theirs.read_exact(&mut heard)).unwrap();
    assert_eq!((written, heard), (text.len(), text));
}

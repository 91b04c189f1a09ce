//! A connection until it has signed in. It may ask only for ApiVersions and SASL, in small frames
//! that are read one at a time.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::api::{Answer, Api, Start};
use super::call::{Call, Shared};
use super::decode::decode;
use super::encode::encode;
use super::inbox::Frame;
use super::outbox::Reply;
use super::{Closed, codes};
use crate::auth::{Denial, Mechanism, Opening, Principal, Secret};
use crate::broker::Error;
use crate::tls::Stream;

const LARGEST_FRAME_BYTES: usize = 4 << 10;
/// The size, the API, the version and the correlation id.
const HEAD_BYTES: usize = 12;
const PLAIN: &str = "PLAIN";

struct Head {
    bytes: [u8; HEAD_BYTES],
    key: i16,
    version: i16,
    correlation_id: i32,
}

pub struct Lobby<'a> {
    pub stream: &'a mut Stream,
    pub host: IpAddr,
    pub shared: &'a Arc<Shared>,
}

impl Lobby<'_> {
    /// A client that is `known` by its certificate need not use SASL. What had been read of its
    /// first request is then returned too.
    pub async fn sign_in(mut self, known: Option<Principal>) -> Result<(Principal, Bytes), Closed> {
        loop {
            let head = self.read_head().await?;
            match (head.key, &known) {
                (ApiVersionsRequest::KEY, _) => self.tell_versions(head).await?,
                (SaslHandshakeRequest::KEY, _) => {
                    return Ok((self.converse(head).await?, Bytes::new()));
                }
                (_, Some(who)) => return Ok((who.clone(), head.bytes.to_vec().into())),
                (_, None) => {
                    let error = self.shared.broker.turn_away_stranger(self.host);
                    let protocol = self.shared.broker.settings().security.kafka_protocol();
                    return Err(Closed::SignIn(format!(
                        "{error}; it needs security.protocol={protocol}"
                    )));
                }
            }
        }
    }

    async fn tell_versions(&mut self, head: Head) -> Result<(), Closed> {
        let (api, bytes) = self.read_body(&head).await?;
        let frame = Frame {
            api,
            version: head.version,
            correlation_id: head.correlation_id,
            lease: self.shared.broker.admission().request(bytes.len()).await,
            bytes,
        };
        let call = Call::new(self.shared, &Principal::Anonymous, self.host, frame);
        match api.start {
            Start::Solitary(answer) => self.write(&answer(call).await?.pieces.concat()).await,
            Start::Produce => Ok(()),
        }
    }

    async fn converse(&mut self, head: Head) -> Result<Principal, Closed> {
        let asked: SaslHandshakeRequest = self.read_request(&head).await?;
        // PLAIN sends the password itself.
        let plain = matches!(self.stream, Stream::Secure(_)).then_some(PLAIN);
        let offered = Vec::from_iter(
            Mechanism::BOTH
                .map(Mechanism::name)
                .into_iter()
                .chain(plain),
        );
        let mut response = SaslHandshakeResponse::default();
        response.mechanisms = offered.iter().map(|&name| name.into()).collect();
        if !offered.contains(&asked.mechanism.as_str()) {
            response.error_code = ResponseError::UnsupportedSaslMechanism.code();
            self.reply(&head, &response).await?;
            return Err(Closed::SignIn(format!(
                "it asked for a mechanism other than {offered:?}"
            )));
        }
        self.reply(&head, &response).await?;

        let (broker, is_bare) = (&self.shared.broker, head.version == 0);
        let malformed = || Error::from(Denial::SignIn("the SASL message is malformed".into()));
        let (mut asked_in, message) = self.read_message(is_bare).await?;
        let scram = Mechanism::BOTH
            .into_iter()
            .find(|it| it.name() == asked.mechanism.as_str());
        let outcome = match scram {
            None => match parse_plain(&message) {
                Some((name, password)) => (broker.sign_in(name, password, self.host).await)
                    .map(|who| (who, String::new())),
                None => Err(malformed()),
            },
            Some(mechanism) => match Opening::parse(&message) {
                Some(opening) => {
                    let scram = broker.begin_scram(mechanism, &opening);
                    self.write_message(asked_in, scram.challenge.message.clone())
                        .await?;
                    let answer;
                    (asked_in, answer) = self.read_message(is_bare).await?;
                    broker.finish_scram(scram, &answer, self.host).await
                }
                None => Err(malformed()),
            },
        };
        let error = match outcome {
            Ok((who, last)) => return self.write_message(asked_in, last).await.map(|()| who),
            Err(error) => error,
        };
        // A client that is only closed on tries again, as it should if this node cannot yet tell.
        if let (Some(head), Error::Access(_)) = (asked_in, &error) {
            let refusal = SaslAuthenticateResponse::default()
                .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                .with_error_message(codes::message(&error));
            self.reply(&head, &refusal).await?;
        }
        Err(Closed::SignIn(error.to_string()))
    }

    /// After the first version of SaslHandshake, messages come bare, and not in requests.
    async fn read_message(&mut self, is_bare: bool) -> Result<(Option<Head>, Bytes), Closed> {
        if is_bare {
            let mut message = vec![0; checked_size(self.stream.read_i32().await?, 0)?];
            self.stream.read_exact(&mut message).await?;
            return Ok((None, message.into()));
        }
        let head = self.read_head().await?;
        let request: SaslAuthenticateRequest = self.read_request(&head).await?;
        Ok((Some(head), request.auth_bytes))
    }

    async fn write_message(
        &mut self,
        asked_in: Option<Head>,
        message: String,
    ) -> Result<(), Closed> {
        let Some(head) = asked_in else {
            let size = (message.len() as u32).to_be_bytes();
            return self.write(&[&size, message.as_bytes()].concat()).await;
        };
        let response = SaslAuthenticateResponse::default().with_error_message(None);
        self.reply(&head, &response.with_auth_bytes(message.into()))
            .await
    }

    async fn read_head(&mut self) -> Result<Head, Closed> {
        let mut bytes = [0; HEAD_BYTES];
        self.stream.read_exact(&mut bytes).await?;
        let mut rest = &bytes[4..];
        let (key, version, correlation_id) = (rest.get_i16(), rest.get_i16(), rest.get_i32());
        Ok(Head {
            bytes,
            key,
            version,
            correlation_id,
        })
    }

    async fn read_body(&mut self, head: &Head) -> Result<(&'static Api, Bytes), Closed> {
        let (mut size, known) = head.bytes.split_at(4);
        let api = Api::find(head.key, head.version)?;
        let mut frame = known.to_vec();
        frame.resize(checked_size(size.get_i32(), known.len())?, 0);
        self.stream.read_exact(&mut frame[known.len()..]).await?;
        Ok((api, frame.into()))
    }

    async fn read_request<R: Request>(&mut self, head: &Head) -> Result<R, Closed> {
        if head.key != R::KEY {
            return Err(Closed::SignIn("it broke off in the middle of SASL".into()));
        }
        let (_, frame) = self.read_body(head).await?;
        Ok(decode(frame, head.version)?.request)
    }

    async fn reply<R: Encodable + HeaderVersion + Sync>(
        &mut self,
        head: &Head,
        response: &R,
    ) -> Result<(), Closed> {
        let pieces = encode(response, head.version, head.correlation_id, Vec::new())?;
        self.write(&pieces.concat()).await
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Closed> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }
}

fn checked_size(size: i32, least: usize) -> Result<usize, Closed> {
    let fits = |size: &usize| (least..=LARGEST_FRAME_BYTES).contains(size);
    usize::try_from(size).ok().filter(fits).ok_or_else(|| {
        Closed::BadRequest(format!(
            "its request claims to be {size} bytes, and may be {LARGEST_FRAME_BYTES} before it signs in"
        ))
    })
}

/// RFC 4616. Nobody may act as another user.
fn parse_plain(message: &[u8]) -> Option<(&str, Secret)> {
    let (acts_as, rest) = str::from_utf8(message).ok()?.split_once('\0')?;
    let (name, password) = rest.split_once('\0')?;
    (acts_as.is_empty() || acts_as == name).then(|| (name, Secret::new(password)))
}

// These two reach the table only on a connection that has signed in, or need not.

impl Answer for SaslHandshakeRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let code = call.refuse(ResponseError::IllegalSaslState);
        call.reply(&SaslHandshakeResponse::default().with_error_code(code))
    }
}

impl Answer for SaslAuthenticateRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let response = SaslAuthenticateResponse::default()
            .with_error_code(call.refuse(ResponseError::IllegalSaslState))
            .with_error_message(Some("this connection has signed in, or need not".into()));
        call.reply(&response)
    }
}

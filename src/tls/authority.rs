//! A small certificate authority, for a cluster that has no other.

use jiff::{ToSpan, civil::Date, tz::TimeZone};
use rcgen::ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};

const CA_YEARS: i16 = 10;
/// Apple's systems refuse a server's certificate that lasts much longer.
const YEARS: i16 = 2;

/// A certificate and its private key, as PEM.
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    pub fn create(purpose: &str) -> anyhow::Result<Issued> {
        // Two CAs of one name would be confused while one replaces the other.
        let name = format!("Plait {purpose} {:08x}", rand::random::<u32>());
        let mut params = params(&name, Vec::new(), CA_YEARS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyCertSign, CrlSign, DigitalSignature];
        let key = new_key()?;
        Ok(Issued {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    pub fn open(own: &Issued) -> anyhow::Result<Self> {
        let key = KeyPair::from_pem(&own.key)?;
        Ok(Self(Issuer::from_ca_cert_pem(&own.certificate, key)?))
    }

    /// `hosts` are names or IP addresses.
    pub fn issue_to_node(&self, name: &str, hosts: Vec<String>) -> anyhow::Result<Issued> {
        self.issue(params(name, hosts, YEARS)?, vec![ServerAuth, ClientAuth])
    }

    pub fn issue_to_user(&self, name: &str) -> anyhow::Result<Issued> {
        self.issue(params(name, Vec::new(), YEARS)?, vec![ClientAuth])
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purposes: Vec<ExtendedKeyUsagePurpose>,
    ) -> anyhow::Result<Issued> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![DigitalSignature];
        params.extended_key_usages = purposes;
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok(Issued {
            certificate: params.signed_by(&key, &self.0)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

fn params(name: &str, hosts: Vec<String>, years: i16) -> anyhow::Result<CertificateParams> {
    let today = TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    let at =
        |date: Date| rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8);
    let mut params = CertificateParams::new(hosts)?;
    // From yesterday, for machines whose clocks are behind.
    params.not_before = at(today.yesterday()?);
    params.not_after = at(today.checked_add(years.years())?);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

/// rcgen's default is P-384, with which a handshake takes ten times as long.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

//! Opens the bucket that an `s3://` URL names, and says what its errors mean.

use std::{error::Error as StdError, sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, ClientConfigKey, ClientOptions, Error, RetryConfig, RetryError,
    StaticCredentialProvider,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential},
    client::{HttpClient, HttpConnector},
    path::Path,
};

use super::{Fault, Reason, fault::root_cause, remote::Remote, tls};

/// Long enough to send several megabytes, beside other requests, on a slow line.
const SILENCE: Duration = Duration::from_secs(120);

pub struct Bucket {
    pub client: AmazonS3,
    /// What follows the bucket's name in the URL.
    pub path: Path,
    name: String,
    has_keys: bool,
}

impl Bucket {
    /// Settings come from the `AWS_*` variables, except those that the URL gives. Sends nothing yet.
    pub fn open(remote: &Remote, ca_file: Option<&std::path::Path>) -> Result<Self, Fault> {
        let bundle = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty());
        let tls = tls::client(ca_file.or(bundle.as_ref().map(AsRef::as_ref)), None)?;
        let bad = |why: &str| Fault::new(Reason::BadUrl, format!("the S3 URL {why}"));
        let name = remote.host().to_owned();
        if name.is_empty() || remote.url.port().is_some() {
            return Err(bad(
                "has the form s3://bucket/path; give a server as ?endpoint=https://host:port",
            ));
        }
        let path = Path::from_url_path(remote.url.path())
            .map_err(|_| bad("has a path with an empty part, `.`, `..` or a control character"))?;
        let retry = RetryConfig {
            backoff: BackoffConfig::default(),
            max_retries: 4,
            retry_timeout: Duration::from_secs(10),
        };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(&name)
            .with_retry(retry)
            .with_http_connector(Connector(tls));
        for (option, value) in remote.url.query_pairs() {
            builder = match &*option {
                "endpoint" => builder.with_config(AmazonS3ConfigKey::S3Endpoint, value),
                "region" => builder.with_region(value),
                _ => return Err(bad("takes only the options endpoint and region")),
            };
        }
        let endpoint = builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint);
        let endpoint = endpoint.or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
        if endpoint.is_some_and(|text| Remote::parse(&text, &["https", "http"]).is_err()) {
            return Err(bad("needs an endpoint of the form https://host:port"));
        }
        let mut has_keys = (builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId)).is_some();
        if let Some(key_id) = remote.user() {
            let secret = remote.password.as_ref();
            let secret = secret.ok_or_else(|| bad("has an access key without its secret"))?;
            let keys = StaticCredentialProvider::new(AwsCredential {
                key_id: key_id.into_owned(),
                secret_key: secret.expose().to_owned(),
                token: None,
            });
            (builder, has_keys) = (builder.with_credentials(Arc::new(keys)), true);
        }
        let client = builder.build().map_err(|error| {
            let cause = root_cause(&error);
            Fault::bad_request(format!("the AWS_* variables cannot be used: {cause}"))
        })?;
        Ok(Self {
            client,
            path,
            name,
            has_keys,
        })
    }

    /// Of a refusal this quotes the code and the message. The rest can echo a session token.
    pub fn fault(&self, error: &Error) -> Fault {
        let first: &(dyn StdError + 'static) = error;
        let mut causes = std::iter::successors(Some(first), |&cause| cause.source());
        let request = causes.find_map(|cause| cause.downcast_ref::<RetryError>());
        let Some(status) = request.and_then(RetryError::status) else {
            return self.unanswered(root_cause(error));
        };
        let body = request.and_then(RetryError::body).unwrap_or_default();
        let (reason, remedy) = match status.as_u16() {
            code if code == 507 || body.contains("QuotaExceeded</Code>") => {
                (Reason::DiskFull, "; make room in it")
            }
            401 | 403 => (
                Reason::RemoteLoginRefused,
                "; check the keys and their rights",
            ),
            404 => (Reason::RemoteNotFound, ""),
            408 | 409 | 429 | 500 | 502..=504 => (Reason::RemoteUnreachable, "; try again"),
            _ => (Reason::RemoteError, ""),
        };
        let said = match (element(body, "Code"), element(body, "Message")) {
            (Some(code), Some(message)) => format!("{code} ({message})"),
            _ => status.to_string(),
        };
        let message = format!("the S3 bucket {} answered {said}{remedy}", self.name);
        Fault::new(reason, message)
    }

    fn unanswered(&self, cause: String) -> Fault {
        let (reason, remedy) = if cause.contains("certificate") {
            (Reason::RemoteTls, "--ca-file names a private authority")
        } else if cause.contains("redirect") {
            (Reason::RemoteError, "set AWS_REGION to the bucket's region")
        } else if self.has_keys {
            (
                Reason::RemoteUnreachable,
                "check the endpoint, and that its server runs",
            )
        } else {
            let remedy = "without a role, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
            (Reason::RemoteUnreachable, remedy)
        };
        let message = format!(
            "cannot reach the S3 bucket {}: {cause}; {remedy}",
            self.name
        );
        Fault::new(reason, message)
    }
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0)
}

/// Makes HTTP clients that trust what the rest of Haulyard trusts.
#[derive(Debug)]
struct Connector(rustls::ClientConfig);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let patience = options.get_config_value(&ClientConfigKey::ConnectTimeout);
        let patience = patience.and_then(|text| humantime::parse_duration(&text).ok());
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(self.0.clone())
            .connect_timeout(patience.unwrap_or(SILENCE))
            .read_timeout(SILENCE)
            .http1_only()
            .build();
        client.map(HttpClient::new).map_err(|error| Error::Generic {
            store: "S3",
            source: error.into(),
        })
    }
}

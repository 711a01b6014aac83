//! The webhook's URL, which is a secret. Nothing here prints it, and no error quotes it.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use hyper::{Uri, header::HeaderValue};
use hyper_util::client::proxy::matcher::Matcher;

use crate::files;

/// It has no `Debug` and no `Display`, so that it cannot be logged by mistake.
pub struct SecretUrl {
    /// It lacks the user and the password, which are in `authorization`.
    pub uri: Uri,
    pub authorization: Option<HeaderValue>,
}

impl SecretUrl {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let text = files::text(file).map_err(|cause| anyhow!("{}: {cause}", file.display()))?;
        let mut lines = (1..).zip(text.lines().map(str::trim));
        let mut next = || lines.find(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let at = |number: u32| format!("{}:{number}", file.display());
        match (next(), next()) {
            (None, _) => bail!("{}: there is no URL in it", file.display()),
            (Some((number, line)), None) => Self::parse(line).with_context(|| at(number)),
            (_, Some((number, _))) => bail!("{}: it must hold one URL, on one line", at(number)),
        }
    }

    fn parse(line: &str) -> anyhow::Result<Self> {
        let whole: Uri = line.trim_matches(['"', '\'']).parse().context("this is not a URL")?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (whole.scheme_str(), whole.authority())
        else {
            bail!("the URL must begin with https:// or http://");
        };
        let address = authority.as_str().rsplit('@').next().unwrap_or_default();
        // A port that is no number would silently become the default one.
        let is_sound = address == authority.host() || authority.port().is_some();
        ensure!(is_sound && !authority.host().is_empty(), "the URL's host or port is malformed");
        let query = whole.query().map(|it| format!("?{it}")).unwrap_or_default();
        let uri = format!("{scheme}://{}{}{query}", address.to_ascii_lowercase(), whole.path());
        let uri: Uri = uri.parse().context("this is not a URL")?;
        // The library turns `user:password@` into Basic authentication only for a proxy's URL.
        let as_proxy = Matcher::builder().all(whole.to_string()).build().intercept(&uri);
        Ok(Self { authorization: as_proxy.and_then(|it| it.basic_auth().cloned()), uri })
    }

    pub fn is_https(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// Some services keep the secret in the host's name, which a TLS error quotes.
    pub fn redact(&self, text: &str) -> String {
        text.replace(self.uri.host().unwrap_or_default().trim_matches(['[', ']']), "HOST")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8]) -> Result<SecretUrl, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        SecretUrl::read(file.path())
            .map_err(|it| format!("{it:#}").replace(file.path().to_str().unwrap(), "f"))
    }

    #[test]
    fn fuzz_the_url_is_the_same_however_it_was_saved() {
        chipmedic_fuzz::cases(|rng| {
            let text =
                "# The channel of the GPU team.\n\n \"HTTPS://me:p%40ss@A.example:8443/T1/b?c=D#e\" \n\n";
            let url = read(&chipmedic_fuzz::saved(text, rng)).unwrap();
            assert_eq!(url.uri.to_string(), "https://a.example:8443/T1/b?c=D");
            assert_eq!(url.authorization.unwrap(), "Basic bWU6cEBzcw==");
        });
    }

    #[test]
    fn a_wrong_file_is_refused_with_its_line_and_without_its_content() {
        for (content, error) in [
            ("\n", "f: there is no URL in it"),
            ("https://a.example/\ns3cret", "f:2: it must hold one URL, on one line"),
            ("\ns3cret.example", "f:2: the URL must begin with https:// or http://"),
            ("ftp://a.example/s3cret", "f:1: the URL must begin with https:// or http://"),
            ("https://a.example:99999/s3cret", "f:1: the URL's host or port is malformed"),
            ("https://:443/s3cret", "f:1: the URL's host or port is malformed"),
            ("url = https://a.example/s3cret", "f:1: this is not a URL"),
        ] {
            let refusal = read(content.as_bytes()).err().unwrap();
            assert!(refusal.starts_with(error) && !refusal.contains("s3cret"), "{refusal}");
        }
    }

    #[test]
    fn fuzz_no_error_quotes_the_file() {
        chipmedic_fuzz::mutations(&["https://me:s3cret@s3cret.example:443/s3cret?s3cret\n"], |bytes| {
            assert!(read(bytes).err().is_none_or(|error| !error.contains("s3cret")));
        });
    }
}

//! A request as an operator types it in a descriptor's place: `POST /login,header.x-org=acme`.

use anyhow::anyhow;

use super::{Field, FieldError, HttpRequest, key, spelling};
use crate::engine::descriptor::{Escaped, Request, notation};

/// Reads a call that costs one hit, and whose descriptors may be requests.
pub fn read_call(domain: &str, texts: &[String]) -> anyhow::Result<Request> {
    let is_request = |text: &str| HttpRequest::from_line(text.as_bytes()).is_some();
    // As the value of a first entry, the request's line is read with the usual escapes.
    let entries =
        texts.iter().map(|text| if is_request(text) { format!("line={text}") } else { text.clone() });
    let mut call = notation::read_call(domain, &entries.collect::<Vec<_>>())?;
    for (descriptor, _) in call.descriptors.iter_mut().zip(texts).filter(|(_, text)| is_request(text)) {
        let Some(mut request) = HttpRequest::from_line(&descriptor.entries[0].value) else { continue };
        for entry in &descriptor.entries[1..] {
            let name = String::from_utf8_lossy(&entry.key);
            request = request.with_field(&name, &entry.value).map_err(|_| {
                let others = "client_ip, host, user, header.NAME, jwt.CLAIM and body.PATH";
                anyhow!(
                    "a request takes no field `{}`; after its path it takes {others}",
                    Escaped(&entry.key)
                )
            })?;
        }
        *descriptor = request.0;
    }
    Ok(call)
}

impl HttpRequest {
    /// Reads a method and then a path or a whole URL. `None` if the line does not start so.
    pub(crate) fn from_line(line: &[u8]) -> Option<Self> {
        let line = line.trim_ascii();
        let (method, target) = line.split_at(line.iter().position(|byte| !byte.is_ascii_alphabetic())?);
        let target = target.strip_prefix(b" ")?.trim_ascii();
        // A line that is copied from a log ends in its protocol.
        let target = target.split(|&byte| byte == b' ').next()?;
        match spelling::split_url(target) {
            Some((host, _)) => Some(Self::new(method, target).host(host)),
            None => target.starts_with(b"/").then(|| Self::new(method, target)),
        }
    }

    /// Adds a field by its name in a template, or on the wire. Those of the request's line are unknown here.
    pub(crate) fn with_field(self, name: &str, value: &[u8]) -> Result<Self, FieldError> {
        let field = Field::named(if name == key::REMOTE_ADDRESS { "client_ip" } else { name })?;
        match field.key() {
            _ if field.name() == "user" => Ok(self.with(key::AUTHORIZATION, Self::basic_credentials(value))),
            _ if field.is_only_in_logs() => Err(FieldError::Unknown),
            key::METHOD | key::PATH => Err(FieldError::Unknown),
            key => Ok(self.with(key, value)),
        }
    }
}

//! Authentication: a bearer token selects a scope.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use counterfoil::OperationId;
use sha2::{Digest, Sha256};

use super::failure::Failure;

#[derive(Clone)]
pub struct Scope(pub Arc<str>);

/// By the hashes of their secrets, so that the time of a lookup tells nothing about those.
#[derive(Clone)]
pub struct Tokens(Arc<HashMap<[u8; 32], Scope>>);

impl Tokens {
    /// No error quotes a secret.
    pub fn parse(pairs: &[String]) -> Result<Self> {
        let mut scopes = HashMap::new();
        for pair in pairs {
            // The last one, since a secret in base64 may end with some.
            let (secret, scope) = pair.rsplit_once('=').context("--token takes SECRET=SCOPE")?;
            OperationId::new(scope, "any").context("--token")?;
            let is_plain = !secret.is_empty() && secret.bytes().all(|it| it.is_ascii_graphic());
            ensure!(
                is_plain,
                "--token: the secret for {scope:?} must be printable ASCII, with no space"
            );
            let earlier = scopes.insert(Sha256::digest(secret).into(), Scope(scope.into()));
            ensure!(
                earlier.is_none_or(|it| *it.0 == *scope),
                "--token: two scopes have one secret"
            );
        }
        Ok(Self(Arc::new(scopes)))
    }

    fn scope_of(&self, request: &Request) -> Option<Scope> {
        let (scheme, secret) =
            request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let hash: [u8; 32] = Sha256::digest(secret.trim()).into();
        self.0.get(&hash).filter(|_| scheme.eq_ignore_ascii_case("bearer")).cloned()
    }
}

pub async fn authenticate(
    State(tokens): State<Tokens>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(scope) = tokens.scope_of(&request) else {
        let message = "send Authorization: Bearer, with a token that this server knows";
        return Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", message).into_response();
    };
    request.extensions_mut().insert(scope);
    next.run(request).await
}

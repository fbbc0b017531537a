//! Turns every error into a problem response.

use std::fmt::Display;
use std::io::{self, Write};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use counterfoil::Error;
use counterfoil::http::Problem;

use crate::output::with_causes;

pub struct Failure(Problem);

impl Failure {
    pub fn new(status: StatusCode, name: &'static str, message: impl Display) -> Self {
        Self(Problem::new(status, name, message))
    }

    pub fn invalid(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", format!("{cause:#}"))
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let problem = (error.downcast_ref::<Problem>().cloned())
            .or_else(|| error.downcast_ref::<Error>().cloned().map(Problem::from))
            .unwrap_or_else(|| {
                Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "the server failed")
            });
        if problem.status() == StatusCode::INTERNAL_SERVER_ERROR {
            let _nowhere_to_report = writeln!(io::stderr(), "inventory: {}", with_causes(&error));
        }
        Self(problem)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}

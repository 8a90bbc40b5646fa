//! The HTTP API.

use std::num::NonZeroU32;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use wheelwork_durable::Timers;

use crate::database;
use crate::worker::EXPIRY_KIND;

#[derive(Clone)]
struct App {
    pool: PgPool,
    timers: Timers,
}

#[derive(Deserialize)]
struct NewOrder {
    cents: NonZeroU32,
}

#[derive(Serialize)]
struct Order {
    id: i64,
    status: String,
    seconds_left: Option<u64>,
}

type Reply = Result<(StatusCode, Json<Order>), StatusCode>;

/// Each route replies with the order's id, its status and the seconds left to pay.
pub fn create_router(pool: PgPool, timers: Timers) -> Router {
    Router::new()
        .route("/orders", post(create_order))
        .route("/orders/{id}", get(get_order))
        .route("/orders/{id}/pay", post(pay_order))
        .with_state(App { pool, timers })
}

async fn create_order(State(app): State<App>, Json(order): Json<NewOrder>) -> Reply {
    let id =
        database::create_order(&app.pool, order.cents.get().into()).await.map_err(log_error)?;
    Ok((StatusCode::CREATED, Json(read_order(&app, id).await?)))
}

async fn get_order(State(app): State<App>, Path(id): Path<i64>) -> Reply {
    Ok((StatusCode::OK, Json(read_order(&app, id).await?)))
}

async fn pay_order(State(app): State<App>, Path(id): Path<i64>) -> Reply {
    database::pay_order(&app.pool, id).await.map_err(log_error)?;
    let order = read_order(&app, id).await?;
    let code = if order.status == "paid" { StatusCode::OK } else { StatusCode::CONFLICT };
    Ok((code, Json(order)))
}

async fn read_order(app: &App, id: i64) -> Result<Order, StatusCode> {
    let status = database::get_status(&app.pool, id).await.map_err(log_error)?;
    let status = status.ok_or(StatusCode::NOT_FOUND)?;
    let expiry = app.timers.get_async(EXPIRY_KIND, &id.to_string()).await.map_err(log_error)?;
    Ok(Order { id, status, seconds_left: expiry.map(|timer| timer.time_left.as_secs()) })
}

fn log_error(error: impl std::fmt::Display) -> StatusCode {
    tracing::error!("a request failed: {error:#}");
    StatusCode::INTERNAL_SERVER_ERROR
}

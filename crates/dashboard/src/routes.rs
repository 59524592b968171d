use std::sync::Arc;

use axum::{
    Form, Router,
    body::Body,
    extract::{Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use job::{
    Control, Status,
    pace::{Bandwidth, parse_max_rate},
};
use maud::Markup;
use serde::Deserialize;
use store::{Error, ErrorKind};

use crate::{
    Board, Start,
    export::{self, Problems, Search},
    metrics,
    pages::{self, problems::PAGE_ROWS},
};

type Shared = State<Arc<Board>>;

/// An error, as a page.
struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Usage => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, pages::error(&self.0)).into_response()
    }
}

pub fn metrics_routes(board: Arc<Board>) -> Router {
    Router::new().route("/metrics", get(show_metrics)).with_state(board)
}

pub fn routes(board: Arc<Board>) -> Router {
    let download = |kind: &'static str, name: &'static str, write: fn(Problems) -> _| {
        get(async move |State(board): Shared, Query(search): Query<Search>| {
            let body = Body::from_stream(write(find_problems(&board, &search).await?));
            Ok::<_, Refusal>(([(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, name)], body))
        })
    };
    Router::new()
        .route("/", get(list_jobs))
        .route("/job", get(show_job))
        .route("/steer", post(steer))
        .route("/problems", get(show_problems))
        .route("/problems.csv", download("text/csv; charset=utf-8", "attachment; filename=problems.csv", export::csv))
        .route(
            "/problems.jsonl",
            download("application/jsonl", "attachment; filename=problems.jsonl", export::json_lines),
        )
        .with_state(board.clone())
        .merge(metrics_routes(board))
        .fallback(async || Refusal(Error::new(ErrorKind::NotFound, "there is no such page")))
}

async fn show_metrics(State(board): Shared) -> Result<impl IntoResponse, Refusal> {
    let jobs = board.all().await?.into_iter().filter_map(|(_, summary)| summary.ok()).collect();
    let page = metrics::encode(jobs).map_err(|error| Error::failed(format!("internal fault: {error}")))?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page))
}

async fn list_jobs(State(board): Shared) -> Result<Markup, Refusal> {
    Ok(pages::jobs::page(board.all().await?))
}

async fn show_job(State(board): Shared, Query(search): Query<Search>) -> Result<Markup, Refusal> {
    Ok(pages::job::page(&*board.summary(&search.job).await?))
}

async fn find_problems(board: &Board, search: &Search) -> store::Result<Problems> {
    Ok(search.apply(board.with_status(&search.job, Status::problems).await?))
}

async fn show_problems(State(board): Shared, Query(search): Query<Search>) -> Result<Markup, Refusal> {
    let each =
        find_problems(&board, &search).await?.map_ok(|some| stream::iter(some).map(Ok::<_, Error>)).try_flatten();
    // Skipping what failed to be read would hide the failure.
    let mut position = 0;
    let wanted = each.try_skip_while(|_| std::future::ready(Ok((position += 1, position <= search.skip).1)));
    let found: Vec<_> = wanted.take(PAGE_ROWS + 1).try_collect().await?;
    Ok(pages::problems::page(&*board.summary(&search.job).await?, &search, &found))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Pause,
    Resume,
    Stop,
    Throttle,
    Retry,
}

#[derive(Deserialize)]
struct Steering {
    job: String,
    action: Action,
    #[serde(default)]
    bwlimit: String,
    #[serde(default)]
    max_rate: String,
}

async fn steer(State(board): Shared, Form(form): Form<Steering>) -> Result<Redirect, Refusal> {
    let status = board.with_status(&form.job, Status::clone).await?;
    let (folder, is_active) = (&*status.folder, status.standing().is_active());
    match form.action {
        Action::Pause if is_active => drop(Control::update(folder, |control| control.paused = true).await?),
        Action::Resume if is_active => drop(Control::update(folder, |control| control.paused = false).await?),
        Action::Pause => {}
        Action::Stop => drop(status.stop().await?),
        Action::Resume => board.registry.start(&form.job, Start::Resume).await?,
        Action::Retry => board.registry.start(&form.job, Start::Retry).await?,
        Action::Throttle => {
            let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
            let (bwlimit, max_rate) = (given(&form.bwlimit), given(&form.max_rate));
            bwlimit.as_deref().map(str::parse::<Bandwidth>).transpose().map_err(|why| why.at("bytes a second"))?;
            let max_rate = max_rate
                .as_deref()
                .map(parse_max_rate)
                .transpose()
                .map_err(|why| Error::usage(why).at("requests a second"))?;
            Control::update(folder, |control| (control.bwlimit, control.max_rate) = (bwlimit.clone(), max_rate))
                .await?;
        }
    }
    board.with_status(&form.job, |_| ()).await?;
    Ok(Redirect::to(&pages::link("/job", &form.job)))
}

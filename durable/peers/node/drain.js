// Fills Graphile Worker's queue, drains it, and prints the jobs per second. `../src/main.rs` runs
// it, and `measure_rate` there measures the Rust queues in the same way.
//
//   node drain.js URL JOB_COUNT TIME_LIMIT_SECONDS [SETTINGS_JSON]

import { once } from "node:events";
import { availableParallelism } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker, isMainThread, parentPort, workerData } from "node:worker_threads";

import { Logger, makeWorkerUtils, run } from "graphile-worker";

const KIND = "order-timeout";
const BEST_SETTINGS = {
  threadCount: availableParallelism(),
  concurrentJobs: 24,
  localQueueSize: 5000,
  batchDelay: 250,
};
const logger = new Logger(() => () => {});

async function addJobs(utils, jobCount) {
  await utils.migrate();
  const jobs = Array.from({ length: jobCount }, (_, id) => ({
    identifier: KIND,
    payload: { id, cents: 1250 },
  }));
  for (let first = 0; first < jobCount; first += 10_000) {
    await utils.addJobs(jobs.slice(first, first + 10_000));
  }
}

async function measureRate(observer, { jobCount, timeLimit, ...options }) {
  await observer.query("ANALYZE");
  const runCount = new Int32Array(new SharedArrayBuffer(4));
  const threads = Array.from(
    { length: options.settings.threadCount },
    () => new Worker(import.meta.filename, { workerData: { ...options, runCount } }),
  );
  // The clock starts after every thread has loaded its modules.
  await Promise.all(threads.map((thread) => once(thread, "message")));
  const start = performance.now();
  threads.forEach((thread) => thread.postMessage("start"));
  for (;;) {
    const elapsed = (performance.now() - start) / 1000;
    if (Atomics.load(runCount, 0) >= jobCount || elapsed > timeLimit) {
      const { rows } = await observer.query("SELECT count(*) FROM graphile_worker._private_jobs");
      const unfinishedCount = Number(rows[0].count);
      if (unfinishedCount === 0 || elapsed > timeLimit) {
        return (jobCount - unfinishedCount) / elapsed;
      }
    }
    await sleep(10);
  }
}

async function runWorker({ connectionString, settings, runCount }) {
  parentPort.postMessage("ready");
  await once(parentPort, "message");
  const worker = {
    connectionString,
    logger,
    concurrentJobs: settings.concurrentJobs,
    maxPoolSize: 10,
    pollInterval: 5,
    localQueue: { size: settings.localQueueSize },
    completeJobBatchDelay: settings.batchDelay,
    failJobBatchDelay: settings.batchDelay,
  };
  const taskList = { [KIND]: () => void Atomics.add(runCount, 0, 1) };
  const runner = await run({ preset: { worker }, taskList, crontab: "", noHandleSignals: true });
  await runner.promise;
}

if (isMainThread) {
  const [connectionString, jobCount, timeLimit, overrides = "{}"] = process.argv.slice(2);
  const settings = { ...BEST_SETTINGS, ...JSON.parse(overrides) };
  const options = { connectionString, jobCount: +jobCount, timeLimit: +timeLimit, settings };
  const utils = await makeWorkerUtils({ connectionString, logger });
  await addJobs(utils, options.jobCount);
  console.log(await utils.withPgClient((observer) => measureRate(observer, options)));
  process.exit();
} else {
  await runWorker(workerData);
}

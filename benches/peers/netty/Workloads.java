// The scheduler workloads of benches/suite/scheduler.rs on Netty's HashedWheelTimer.
// Arguments: WORKLOAD TIMERS THREADS. It prints the workload's figure.

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.netty.util.HashedWheelTimer;
import io.netty.util.Timeout;
import io.netty.util.TimerTask;
import java.util.ArrayList;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.function.LongSupplier;

public class Workloads {
    private static final HashedWheelTimer wheel = new HashedWheelTimer(1, MILLISECONDS, 1 << 16);

    /** Tasks run on Netty's one thread, so the sums need no atomics. */
    private static final class Tally {
        final CountDownLatch finished = new CountDownLatch(1);
        long remaining;
        long checksum;
    }

    private record Task(Tally tally, long word) implements TimerTask {
        public void run(Timeout timeout) {
            tally.checksum += word;
            if (--tally.remaining == 0) {
                tally.finished.countDown();
            }
        }
    }

    /** Returns when every task has run once. */
    private static void runTasks(long count, LongSupplier getDelayNanos) throws InterruptedException {
        var tally = new Tally();
        tally.remaining = count;
        for (long word = 0; word < count; word++) {
            wheel.newTimeout(new Task(tally, word), getDelayNanos.getAsLong(), NANOSECONDS);
        }
        tally.finished.await();
        if (tally.checksum != count * (count - 1) / 2) {
            throw new AssertionError("wrong checksum " + tally.checksum + " for " + count + " tasks");
        }
    }

    private static double measureFire(int count) throws InterruptedException {
        var random = new SplittableRandom(7);
        long maxDelay = MILLISECONDS.toNanos(100);
        long begin = System.nanoTime();
        runTasks(count, () -> random.nextLong(maxDelay));
        return (System.nanoTime() - begin) / (double) count;
    }

    private static double measureBurst(int count) throws InterruptedException {
        long deadline = System.nanoTime() + SECONDS.toNanos(3);
        runTasks(count, () -> deadline - System.nanoTime());
        return (System.nanoTime() - deadline) / (double) MILLISECONDS.toNanos(1);
    }

    /** Nanoseconds to cancel and replace a 5 s timeout, from second 6 until {@code endSecond}. */
    private static double measureChurn(int count, int threadCount, boolean isRandom, int endSecond)
            throws Exception {
        long windowStart = System.nanoTime() + SECONDS.toNanos(6);
        long windowNanos = SECONDS.toNanos(endSecond - 6);
        Callable<Long> produce = () -> {
            var random = new SplittableRandom(7);
            var tally = new Tally();
            var live = new Timeout[count / threadCount];
            for (int index = 0; index < live.length; index++) {
                live[index] = wheel.newTimeout(new Task(tally, index), 5, SECONDS);
            }
            // As in the Rust workload, the timers are visited in another order than they were armed.
            for (int index = 1; index < live.length; index++) {
                int other = random.nextInt(index + 1);
                Timeout swapped = live[other];
                live[other] = live[index];
                live[index] = swapped;
            }
            long pairCount = 0;
            for (int index = 0; ; ) {
                for (int step = 0; step < 1024; step++) {
                    index = isRandom ? random.nextInt(live.length) : index + 1 < live.length ? index + 1 : 0;
                    live[index].cancel();
                    live[index] = wheel.newTimeout(new Task(tally, index), 5, SECONDS);
                }
                long elapsed = System.nanoTime() - windowStart;
                if (elapsed >= windowNanos) {
                    return pairCount;
                }
                pairCount += elapsed >= 0 ? 1024 : 0;
            }
        };
        var producers = new ArrayList<Callable<Long>>();
        while (producers.size() < threadCount) {
            producers.add(produce);
        }
        long totalPairCount = 0;
        for (var result : Executors.newFixedThreadPool(threadCount).invokeAll(producers)) {
            totalPairCount += result.get();
        }
        return windowNanos / (double) totalPairCount;
    }

    public static void main(String[] arguments) {
        int status = 1;
        try {
            int count = Integer.parseInt(arguments[1]);
            int threadCount = Integer.parseInt(arguments[2]);
            // So that the JIT has compiled Netty's paths.
            measureFire(4_000_000);
            double figure = switch (arguments[0]) {
                case "timeouts" -> measureChurn(count, threadCount, false, 11);
                case "replies" -> measureChurn(count, threadCount, true, 9);
                case "fire" -> measureFire(count);
                case "burst" -> measureBurst(count);
                default -> throw new IllegalArgumentException("no workload is named " + arguments[0]);
            };
            System.out.println(figure);
            status = 0;
        } catch (Throwable error) {
            error.printStackTrace();
        }
        // Netty's thread would keep the process alive.
        System.exit(status);
    }
}

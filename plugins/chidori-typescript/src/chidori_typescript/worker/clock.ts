// Makes every way of telling the time show the run's clock, which moves only at a delivery.

/** Milliseconds since the epoch. */
export let now = 0;
let origin: number | undefined;

export function advanceTo(seconds: number): void {
  now = Math.round(seconds * 1000);
  origin ??= now;
}

function elapsed(): number {
  return now - (origin ?? now);
}

export function pinClock(): void {
  const RealDate = Date;
  RealDate.now = () => now;
  globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
    construct: (target, args, made) => Reflect.construct(target, args.length ? args : [now], made),
    apply: () => new RealDate(now).toString(),
  });
  Object.defineProperties(performance, {
    now: { value: elapsed, configurable: true, writable: true },
    timeOrigin: { get: () => origin, configurable: true },
  });
  process.uptime = () => elapsed() / 1000;
  process.hrtime = Object.assign(hrtime, { bigint: () => BigInt(elapsed()) * 1_000_000n });
  pinFormats();
  pinTemporal();
}

function hrtime([seconds, nanoseconds] = [0, 0]): [number, number] {
  const passed = elapsed() - seconds * 1000 - nanoseconds / 1e6;
  return [Math.floor(passed / 1000), (passed % 1000) * 1e6];
}

function pinFormats(): void {
  const formats = Intl.DateTimeFormat.prototype;
  const boundFormat = Object.getOwnPropertyDescriptor(formats, "format")!.get!;
  Object.defineProperty(formats, "format", {
    get() {
      return (date = now) => boundFormat.call(this)(date);
    },
  });
  const toParts = formats.formatToParts;
  formats.formatToParts = function (date = now) {
    return toParts.call(this, date);
  };
}

function pinTemporal(): void {
  const instant = () => Temporal.Instant.fromEpochMilliseconds(now);
  const zoned = (zone = Temporal.Now.timeZoneId()) => instant().toZonedDateTimeISO(zone);
  Object.assign(Temporal.Now, {
    instant,
    zonedDateTimeISO: zoned,
    plainDateTimeISO: (zone?: string) => zoned(zone).toPlainDateTime(),
    plainDateISO: (zone?: string) => zoned(zone).toPlainDate(),
    plainTimeISO: (zone?: string) => zoned(zone).toPlainTime(),
  });
}

// An OIDC provider, a browser and the sealhost command, for visit.mjs.
import assert from 'node:assert/strict';
import {spawnSync} from 'node:child_process';
import {once} from 'node:events';
import {readFileSync} from 'node:fs';
import {createServer} from 'node:http';
import {createRequire} from 'node:module';

const {SITE, MODULES, CHROMIUM, SCREENSHOTS} = process.env;
const load = name => import(createRequire(MODULES).resolve(name));

// startProvider returns the issuer. Every login is an account, and all but "guest" are approvers.
export async function startProvider() {
  const server = createServer().listen(0, '127.0.0.1').unref();
  await once(server, 'listening');
  const issuer = `http://127.0.0.1:${server.address().port}`, {Provider} = await load('oidc-provider');
  server.on('request', new Provider(issuer, {
    clients: [{client_id: 'console', client_secret: 'the secret', redirect_uris: [SITE + '/console/callback']}],
    pkce: {required: () => true},
    claims: {openid: ['sub'], profile: ['groups'], email: ['email']},
    conformIdTokenClaims: false,
    findAccount: (_, sub) => ({accountId: sub, claims: () => ({sub, groups: [sub === 'guest' ? 'guests' : 'approvers']})}),
  }).callback());
  return issuer;
}

export const tokenOf = caller => readFileSync(caller + '.token', 'utf8').trim();

// sealhost runs a command as a caller of the server, or without one as its operator.
export function sealhost(caller, code, ...args) {
  const env = caller ? {PATH: process.env.PATH, SEALHOST_SERVER: SITE, SEALHOST_TOKEN: tokenOf(caller)} : process.env;
  const {status, stdout, stderr} = spawnSync('sealhost', args, {env, encoding: 'utf8'});
  assert.equal(status, code, `sealhost ${args.join(' ')}: ${stderr}`);
  return stdout + stderr;
}

export const browser = await (await load('playwright-core')).default.chromium.launch({
  executablePath: CHROMIUM,
  args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1'],
});

// faults has what the console's pages must never cause.
export const faults = [];

// A Person has a browser of their own, and an authenticator.
export class Person {
  static async arrive() {
    const person = new Person(), context = await browser.newContext({viewport: {width: 1100, height: 700}});
    const page = person.page = await context.newPage();
    page.on('dialog', dialog => faults.push('a script ran: ' + dialog.message()) && dialog.dismiss());
    page.on('pageerror', error => faults.push(error.message));
    page.on('console', message => /Content Security Policy/.test(message.text()) && faults.push(message.text()));
    person.devices = await context.newCDPSession(page);
    await person.devices.send('WebAuthn.enable');
    person.authenticator = await person.devices.send('WebAuthn.addVirtualAuthenticator', {options: {
      protocol: 'ctap2', transport: 'internal', hasResidentKey: true, hasUserVerification: true, isUserVerified: true,
    }});
    return person;
  }

  open(path) { return this.page.goto(new URL(path, SITE + '/console/').href); }
  sees(text) { return this.page.getByText(text).filter({visible: true}).first().waitFor(); }
  count(selector) { return this.page.locator(selector).count(); }
  click(name) { return this.page.locator(`:is(button, a):text-is("${name}")`).first().click(); }
  verifies(isUserVerified) { return this.devices.send('WebAuthn.setUserVerified', {...this.authenticator, isUserVerified}); }

  // press clicks, and waits for the next page.
  async press(name) {
    await Promise.all([this.page.waitForEvent('load'), this.click(name)]);
  }

  async signInAs(login) {
    await this.press('Sign in with your organisation');
    await this.page.fill('[name=login]', login);
    await this.page.fill('[name=password]', 'any');
    await this.press('Sign-in');
    await this.press('Continue');
  }

  // signInWith uses only the keyboard.
  async signInWith(token) {
    while (!await this.count('[name=token]:focus')) await this.page.keyboard.press('Tab');
    await this.page.keyboard.type(token);
    await Promise.all([this.page.waitForEvent('load'), this.page.keyboard.press('Enter')]);
  }

  // looks demands that the page fits a phone, and keeps pictures of it if asked to.
  async looks(name) {
    for (const [form, width, colorScheme] of [['phone', 375, 'dark'], ['desk', 1100, 'light']]) {
      await this.page.setViewportSize({width, height: 700});
      await this.page.emulateMedia({colorScheme});
      assert.equal(await this.page.evaluate(() => document.documentElement.scrollWidth), width, `${name} on a ${form}`);
      if (SCREENSHOTS) await this.page.screenshot({path: `${SCREENSHOTS}/${name}-${form}.png`, fullPage: true, caret: 'initial'});
    }
  }
}

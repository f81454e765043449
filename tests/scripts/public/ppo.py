"""PPO in the style of CleanRL's ppo.py, on a small environment of its own."""

import argparse
import random

import numpy as np
import torch
from torch import nn
from torch.distributions.categorical import Categorical

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--learning-rate", type=float, default=1e-2)
parser.add_argument("--num-iterations", type=int, default=3)
parser.add_argument("--clip-coef", type=float, default=0.2)
parser.add_argument("--log-softmax", action="store_true", help="do without Categorical in the update")
args = parser.parse_args()
num_envs, num_steps, update_epochs, minibatch_size = 4, 16, 4, 32
gamma, gae_lambda, ent_coef, vf_coef, max_grad_norm = 0.99, 0.95, 0.01, 0.5, 0.5


class Carts:
    """Carts on a rail, pushed left, right or not at all, and rewarded for staying near the middle."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.state = self.rng.uniform(-0.5, 0.5, (num_envs, 2))

    def observe(self):
        return self.state.astype(np.float32)

    def step(self, actions):
        self.state[:, 1] += 0.2 * (actions - 1)
        self.state[:, 0] += 0.3 * self.state[:, 1]
        distance = np.abs(self.state[:, 0])
        done = distance > 1
        self.state[done] = self.rng.uniform(-0.5, 0.5, (done.sum(), 2))
        return self.observe(), 1 - distance, done


def layer_init(layer, std=2**0.5):
    nn.init.orthogonal_(layer.weight, std)
    nn.init.constant_(layer.bias, 0.0)
    return layer


def mlp(outputs, std):
    first, second = layer_init(nn.Linear(2, 32)), layer_init(nn.Linear(32, 32))
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), layer_init(nn.Linear(32, outputs), std))


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic, self.actor = mlp(1, std=1.0), mlp(3, std=0.01)

    def get_action_and_value(self, x, action=None):
        logits, value = self.actor(x), self.critic(x).flatten()
        if action is not None and args.log_softmax:
            logp = logits.log_softmax(-1)
            return action, logp.gather(1, action[:, None])[:, 0], -(logp.exp() * logp).sum(-1), value
        probs = Categorical(logits=logits)
        action = probs.sample() if action is None else action
        return action, probs.log_prob(action), probs.entropy(), value


random.seed(args.seed)
np.random.seed(args.seed)
torch.manual_seed(args.seed)
envs, agent = Carts(args.seed), Agent()
optimizer = torch.optim.Adam(agent.parameters(), lr=args.learning_rate, eps=1e-5)
obs = torch.zeros(num_steps, num_envs, 2)
actions, logprobs, rewards, dones, values = (torch.zeros(num_steps, num_envs) for _ in range(5))
next_obs, next_done = torch.Tensor(envs.observe()), torch.zeros(num_envs)

for iteration in range(args.num_iterations):
    optimizer.param_groups[0]["lr"] = (1.0 - iteration / args.num_iterations) * args.learning_rate
    for step in range(num_steps):
        obs[step], dones[step] = next_obs, next_done
        with torch.no_grad():
            action, logprobs[step], _, values[step] = agent.get_action_and_value(next_obs)
        actions[step] = action
        next_obs, reward, next_done = envs.step(action.cpu().numpy())
        rewards[step] = torch.tensor(reward)
        next_obs, next_done = torch.Tensor(next_obs), torch.Tensor(next_done)

    with torch.no_grad():
        advantages, last = torch.zeros_like(rewards), 0
        next_value, nonterminal = agent.critic(next_obs).flatten(), 1.0 - next_done
        for t in reversed(range(num_steps)):
            delta = rewards[t] + gamma * next_value * nonterminal - values[t]
            advantages[t] = last = delta + gamma * gae_lambda * nonterminal * last
            next_value, nonterminal = values[t], 1.0 - dones[t]
        returns = advantages + values

    batch = [each.flatten(0, 1) for each in (obs, actions.long(), logprobs, advantages, returns, values)]
    indices = np.arange(num_steps * num_envs)
    for _ in range(update_epochs):
        np.random.shuffle(indices)
        for start in range(0, len(indices), minibatch_size):
            chosen = indices[start : start + minibatch_size]
            x, action, old_logprob, advantage, target, old_value = (each[chosen] for each in batch)
            _, logprob, entropy, value = agent.get_action_and_value(x, action)
            ratio = (logprob - old_logprob).exp()
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            clipped_ratio = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
            pg_loss = torch.max(-advantage * ratio, -advantage * clipped_ratio).mean()
            clipped_value = old_value + (value - old_value).clamp(-args.clip_coef, args.clip_coef)
            v_loss = 0.5 * torch.max((value - target) ** 2, (clipped_value - target) ** 2).mean()
            loss = pg_loss - ent_coef * entropy.mean() + vf_coef * v_loss

            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), max_grad_norm)
            optimizer.step()
            print(f"iteration {iteration}: loss {loss.item()}")
